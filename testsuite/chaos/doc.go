// Package chaos has one server serve 50 client processes that push, pull and relay buffers of every kind and
// read rings, while they stall, leave, fork, and are stopped and killed at random. Every byte is checked, each
// of the server's calls must keep its deadline, and all that survive must return to their baselines.
//
// CUGO_TEST_CHAOS is how long, such as 3m; the default is three seconds. CUGO_TEST_SEED chooses what happens,
// though not when. The benchmark times launches on a stream of the server that waits for nobody.
package chaos
