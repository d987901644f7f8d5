package testserver

import (
	"bufio"
	"errors"
	"io"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// leashed is a server process that is killed when the test binary ends, however that happens.
type leashed struct {
	shell *exec.Cmd
	leash io.Closer
}

// startLeashed runs a command in dir, and returns once it has printed a line that contains ready.
func startLeashed(t testing.TB, dir, ready string, command ...string) *leashed {
	t.Helper()
	const killAtEndOfInput = `"$@" 2>&1 & exec >&-; read -r _; kill -9 $!; wait`
	shell := exec.Command("sh", append([]string{"-c", killAtEndOfInput, "sh"}, command...)...) //nolint:noctx // kill ends it
	shell.Dir = dir
	leash, inErr := shell.StdinPipe()
	log, outErr := shell.StdoutPipe()
	if err := errors.Join(inErr, outErr, shell.Start()); err != nil {
		t.Fatal(err)
	}
	process := &leashed{shell, leash}

	defer time.AfterFunc(2*time.Minute, func() { _ = leash.Close() }).Stop()
	var printed strings.Builder
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if strings.Contains(lines.Text(), ready) {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return process
		}
		printed.WriteString(lines.Text() + "\n")
	}
	process.kill()
	t.Fatalf("the server did not start:\n%s", &printed)
	return nil
}

// kill ends the process as kill -9 does, and waits until it is gone.
func (l *leashed) kill() {
	_ = l.leash.Close()
	_ = l.shell.Wait()
}
