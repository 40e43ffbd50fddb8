// Package conn holds the scenarios of ipc.Conn and ipc.Ring, crashes included, for the simulator and a GPU.
//
// CUGO_TEST_KILLS is the number of random kills of each kind, and CUGO_TEST_SEED repeats a run of them.
package conn
