// Package testserver starts real servers on loopback for tests.
package testserver

import (
	"net"
	"os"
	"os/exec"
	"testing"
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

// FreePort returns a loopback port that nothing listens on.
func FreePort(t testing.TB) int {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}
