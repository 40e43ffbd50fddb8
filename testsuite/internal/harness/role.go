package harness

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const (
	roleVariable     = "CUGO_TEST_ROLE"
	filesVariable    = "CUGO_TEST_FILES"
	isolatedVariable = "CUGO_TEST_ISOLATED"
)

// lineFD is the child's end of the line to its parent. The files of [Files] follow it.
const lineFD = 3

// Role is what a child process does.
type Role string

var roles = map[Role]func(*testing.T, *Parent){}

// NewRole registers a role, from the initializer of a package's variable. The body is a test of
// its own, and calls [New] if it uses the device.
func NewRole(name string, body func(t *testing.T, parent *Parent)) Role {
	if roles[Role(name)] != nil {
		panic("two roles are named " + name)
	}
	roles[Role(name)] = body
	return Role(name)
}

// Parent is a child's view of the test that started it.
type Parent struct {
	*Peer
	Files []*os.File // from the option [Files]
}

// play runs a role as the process's only test, and exits.
func play(name string) {
	run := func(t *testing.T) {
		parent := &Parent{Peer: newPeer(t, os.NewFile(lineFD, "parent"))}
		for i := range Must(strconv.Atoi(os.Getenv(filesVariable)))(t) {
			unix.CloseOnExec(lineFD + 1 + i)
			parent.Files = append(parent.Files, os.NewFile(uintptr(lineFD+1+i), "inherited"))
		}
		require.Contains(t, roles, Role(name))
		roles[Role(name)](t, parent)
	}
	testing.Main(regexp.MatchString, []testing.InternalTest{{Name: name, F: run}}, nil, nil)
}

// Start runs the role in a new process of this binary. When the test ends, the child is waited
// for as by [Child.Wait], or killed if the test has failed.
func (r Role) Start(t testing.TB, opts ...Option) *Child {
	t.Helper()
	ours, theirs := SocketPair(t, unix.SOCK_STREAM)
	s := newSpec(t, opts)
	s.env = append(s.env, roleVariable+"="+string(r), fmt.Sprint(filesVariable, "=", len(s.files)))
	s.files = append([]*os.File{theirs}, s.files...)
	peer := newPeer(t, ours)
	child := start(t, string(r), s)
	child.Peer = peer
	return child
}

// Isolated reports whether this is a process that runs nothing but the calling test, on a
// simulated machine of its own. If not, it runs one, and passes its outcome on:
//
//	if !harness.Isolated(t) {
//		return
//	}
func Isolated(t *testing.T, opts ...Option) bool {
	t.Helper()
	if os.Getenv(isolatedVariable) == t.Name() {
		return true
	}
	s := newSpec(t, opts)
	s.alone = true
	s.env = append(s.env, isolatedVariable+"="+t.Name())
	s.args = []string{"-test.run=^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"}
	child := start(t, t.Name(), s)
	child.Wait()
	if strings.Contains(child.Output(), "--- SKIP: "+t.Name()+" ") {
		t.Skip(child.Output())
	}
	require.Contains(t, child.Output(), "--- PASS: "+t.Name()+" ")
	return false
}
