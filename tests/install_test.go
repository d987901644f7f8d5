package tests

import (
	"debug/elf"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/jobrun/jobrun/internal/testserver"
)

// tool runs another program in dir, and returns its standard output.
func tool(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	var stderr lockedBuffer
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", command, err, output, stderr.String())
	}
	return string(output)
}

func TestTheDebianPackageRunsTheQuickStartOutsideTheCheckout(t *testing.T) {
	testserver.Require(t, "dpkg-deb", "Debian's dpkg")
	w := newWorkspace(t)
	tool(t, "..", []string{"DIST=" + w.dir}, "packaging/release", "1.2.3", "linux/"+runtime.GOARCH)
	tool(t, w.dir, nil, "dpkg-deb", "--extract", "jobrun_1.2.3_"+runtime.GOARCH+".deb", "root")
	installed := w.path("root/usr/bin/jobrun")
	expectText(t, tool(t, w.dir, nil, installed, "version"), "v1.2.3")
	tool(t, w.dir, nil, installed, "init")
	expectText(t, tool(t, w.dir, nil, installed, "quickstart.yaml", "--state", "state"), `"symbol":"ACME"`)
	expectText(t, w.read("root/lib/systemd/system/jobrun@.service"), "ExecStart=/usr/bin/jobrun ")
	expectText(t, w.read("root/usr/share/doc/jobrun/NOTICES"), "github.com/nats-io/nats.go")
	expectText(t, w.read("root/usr/share/doc/jobrun/jobs/nightly.yaml"), "name: nightly")
	program, err := elf.Open(installed)
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	if program.Section(".interp") != nil {
		t.Error("the binary is not static")
	}
}

func TestAnotherModuleAddsAComponentAndKeepsTheCommandLine(t *testing.T) {
	w := newWorkspace(t)
	tool(t, "../examples/custom", staticBuild, "go", "build", "-trimpath", "-ldflags=-s -w", "-o", w.path("custom"), ".")
	got := tool(t, "../examples/custom", nil, w.path("custom"), "job.yaml", "--state", w.path("state"))
	if want := "{\"account\":\"79927398705\"}\n{\"account\":\"79927398713\"}\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	expectText(t, tool(t, w.dir, nil, w.path("custom"), "components", "luhn"), "number (expression; required)")
}
