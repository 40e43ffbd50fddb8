// Package core holds the scenarios of packages core and memory, for the simulator and a GPU.
package core
