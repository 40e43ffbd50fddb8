package harness

/*
#include <unistd.h>

static int fork_and_sleep(unsigned microseconds) {
	int pid = fork();
	if (pid == 0) {
		close(1); // so that whoever reads the parent's output sees its end
		close(2);
		usleep(microseconds);
		_exit(0);
	}
	return pid;
}
*/
import "C"

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Fork starts a copy of this process, with no exec, as a PyTorch data loader does. It has the parent's sockets
// and the driver's files, and does nothing for as long as it lives.
func Fork(t testing.TB, lives time.Duration) (pid int) {
	t.Helper()
	pid = int(C.fork_and_sleep(C.unsigned(lives.Microseconds())))
	require.Positive(t, pid)
	return pid
}
