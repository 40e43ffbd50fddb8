// Package overhead measures what cugo itself costs, on a driver that does nothing:
//
//	go test -bench . ./bench/overhead
//
// Its tests hold the counts of heap allocations, which need no GPU and no clock.
package overhead
