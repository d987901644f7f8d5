package subjob

import (
	"os/exec"
	"runtime"
	"syscall"
)

// runTied runs a program that is told to end if the job is killed, since the next run would start it beside itself.
func runTied(program *exec.Cmd) error {
	runtime.LockOSThread() // the signal comes when the thread that started the program ends
	defer runtime.UnlockOSThread()
	program.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	return program.Run()
}
