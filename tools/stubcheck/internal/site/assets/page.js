// The menu, the table of contents and the copy buttons. Pages can be read without them.
(() => {
  "use strict";

  const menu = document.getElementById("page-menu");
  menu.addEventListener("click", () => {
    menu.setAttribute("aria-expanded", document.body.classList.toggle("menu-open"));
  });
  document.querySelector("#page-nav [aria-current]")?.scrollIntoView({ block: "nearest" });

  const openExample = () => {
    const target = document.querySelector("details:target");
    if (target) target.open = true;
  };
  addEventListener("hashchange", openExample);
  openExample();

  if (navigator.clipboard) {
    for (const pre of document.querySelectorAll("main > pre:not(.lines), .example > pre")) {
      const button = Object.assign(document.createElement("button"), { type: "button", textContent: "Copy" });
      button.addEventListener("click", async () => {
        button.textContent = await navigator.clipboard.writeText(pre.textContent).then(() => "Copied", () => "Not allowed");
        setTimeout(() => (button.textContent = "Copy"), 1500);
      });
      const box = Object.assign(document.createElement("div"), { className: "copy" });
      pre.replaceWith(box);
      box.append(pre, button);
    }
  }

  const contents = document.getElementById("page-contents");
  if (!contents) return;
  const beside = matchMedia("(min-width: 1200px)");
  const fold = () => (contents.open = beside.matches);
  beside.addEventListener("change", fold);
  fold();

  const links = [...contents.querySelectorAll("a")];
  const headings = links.map((a) => document.getElementById(decodeURIComponent(a.hash.slice(1))));
  let current;
  const follow = () => {
    if (!beside.matches) return;
    const link = links[headings.findLastIndex((h) => h.getBoundingClientRect().top < 120)];
    if (link === current) return;
    current?.removeAttribute("aria-current");
    current = link;
    if (!link) return;
    link.setAttribute("aria-current", "location");
    const aside = contents.parentElement;
    const top = link.getBoundingClientRect().top - aside.getBoundingClientRect().top;
    if (top < 0 || top > aside.clientHeight - 40) aside.scrollTop += top - aside.clientHeight / 3;
  };
  addEventListener("scroll", follow, { passive: true });
  addEventListener("load", follow);
})();
