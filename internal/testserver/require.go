// Package testserver starts real servers on loopback for tests.
package testserver

import (
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
)

// Require returns the path of a program or file that a test needs. If it is missing the test
// is skipped, or fails under CI=true, with a message that names the package to install.
func Require(t testing.TB, program, install string) string {
	t.Helper()
	if path, err := exec.LookPath(program); err == nil {
		return path
	}
	if info, err := os.Stat(program); err == nil && !info.IsDir() {
		return program
	}
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is missing; install %s", program, install)
	}
	t.Skipf("%s is missing; install %s", program, install)
	return ""
}

// FreePort returns a loopback port that nothing listens on. It leaves the port in TIME_WAIT,
// in which a server can take it, but Linux gives it to no other test that asks for any port.
func FreePort(t testing.TB) int {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.Succeed(t, err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	must.Succeed(t, err)
	defer client.Close()
	accepted, err := listener.Accept()
	must.Succeed(t, err)
	must.Succeed(t, accepted.Close()) // the side that closes first waits
	return listener.Addr().(*net.TCPAddr).Port
}
