// Search over the index that search.go writes. The index is loaded on first use.
(() => {
  "use strict";

  const root = document.documentElement.dataset.root;
  const input = document.getElementById("page-search");
  const results = document.getElementById("page-results");
  const limit = 40;
  let index;

  const load = () => (index ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: root + "assets/search-index.js" });
    script.onload = () => resolve(window.searchIndex.map(prepare));
    script.onerror = () => {
      index = undefined;
      reject(new Error("The search index did not load."));
    };
    document.head.append(script);
  }));

  const isProse = (e) => e.kind === "guide" || e.kind === "section";
  const unversioned = (name) => name.replace(/_v\d+$/, "");

  function prepare(e) {
    const name = e.name.toLowerCase();
    const last = isProse(e) ? name : name.split(/[./]/).pop();
    const c = (e.c ?? []).map((n) => n.toLowerCase());
    const all = [name, ...c, e.summary ?? "", e.text ?? ""].join(" ").toLowerCase();
    return { entry: e, name, last, c, all, binds: unversioned(c[0] ?? "").replaceAll("_", "").endsWith(last) };
  }

  // score is 0 for no match. A binding ranks above whatever only mentions its C name.
  function score(p, typed, query, words) {
    if (!words.every((w) => p.all.includes(w))) return 0;
    if (p.c[0] === query || (p.binds && unversioned(p.c[0]) === query)) return p.binds ? 100 : 90;
    if (p.name === query || p.last === query || p.name.endsWith("." + query)) return 95;
    if (p.c.some((n) => n === query || unversioned(n) === query)) return p.binds ? 85 : 80;
    if (p.last.startsWith(query) || p.name.startsWith(query)) return 60;
    // Case tells cuMemAlloc… from CUmemAlloc….
    if (p.c[0]?.startsWith(query)) return (p.binds ? 52 : 50) + (p.entry.c[0].startsWith(typed) ? 5 : 0);
    if (words.every((w) => p.name.includes(w))) return 40;
    return isProse(p.entry) ? 20 : 10;
  }

  // Among equals, topics and the hand-written API come before the far larger bindings.
  const weight = (p) => (p.entry.kind === "field" || p.entry.kind === "example" ? 0 : 2) + (p.binds ? 0 : 1);

  function element(tag, className, textContent) {
    return Object.assign(document.createElement(tag), { className, textContent });
  }

  function excerpt(e, word) {
    if (!e.text) return e.summary ?? "";
    const start = Math.max(0, e.text.toLowerCase().indexOf(word) - 30);
    return (e.summary ? e.summary + ": " : "") + (start ? "…" : "") + e.text.slice(start, start + 200);
  }

  function select(option) {
    results.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
    option.setAttribute("aria-selected", "true");
    option.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", option.id);
  }

  function show(visible) {
    results.hidden = !visible;
    input.setAttribute("aria-expanded", visible);
  }

  async function search() {
    let prepared;
    try {
      prepared = await load();
    } catch (error) {
      results.replaceChildren(element("p", "", error.message));
      return show(true);
    }
    const typed = input.value.trim();
    const query = typed.toLowerCase();
    if (!query) return show(false);
    const words = query.split(/\s+/);
    const found = prepared
      .map((p) => ({ p, score: score(p, typed, query, words) }))
      .filter((hit) => hit.score > 0)
      .sort((a, b) => b.score - a.score || weight(b.p) - weight(a.p) || a.p.name.length - b.p.name.length);
    const options = found.slice(0, limit).map(({ p: { entry } }, i) => {
      const a = Object.assign(document.createElement("a"), { href: root + entry.href, id: "page-result-" + i, role: "option" });
      a.append(element("b", isProse(entry) ? "" : "name", entry.name), element("i", "", entry.kind), element("span", "", excerpt(entry, words[0])));
      return a;
    });
    results.replaceChildren(...options);
    if (found.length === 0) results.append(element("p", "", `Nothing matches “${typed}”.`));
    if (found.length > limit) results.append(element("p", "", `${found.length - limit} more; type more to narrow them.`));
    results.dataset.query = input.value;
    show(true);
    if (options.length > 0) select(options[0]);
  }

  input.addEventListener("input", search);
  input.addEventListener("focus", search);
  input.addEventListener("keydown", async (event) => {
    const selected = () => (results.hidden ? null : results.querySelector("[aria-selected]"));
    if (event.key === "Escape") {
      show(false);
      input.blur();
    } else if (event.key === "Enter") {
      await load(); // so that an early Enter comes after the results
      selected()?.click();
    } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      event.preventDefault();
      const next = selected()?.[event.key === "ArrowDown" ? "nextElementSibling" : "previousElementSibling"];
      if (next?.href) select(next);
    }
  });
  document.addEventListener("click", (event) => {
    if (event.target === input) return;
    show(false);
    input.blur();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === input || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    input.focus();
    input.select();
  });
})();
