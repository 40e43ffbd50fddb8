// Package mem holds what every kind of memory needs: allocating with a retry, freeing, locations,
// and questions about a pointer. It also has the kinds that need no more: plain, pinned and wrapped memory.
package mem
