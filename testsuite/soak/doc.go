// Package soak has four processes exchange buffers over every transport, and frames through
// rings, while connections come and go.
//
// CUGO_TEST_SOAK is how long, such as 3m. The default of two seconds checks contents, and that each
// process returns to its baseline. From 30 seconds on, the test also fails if a process's memory,
// fds, goroutines or threads grow. With -v it prints them.
package soak
