package bindings

// Open is Load without its cache.
var Open = open
