//go:build !linux

package subjob

import "os/exec"

// runTied runs a program. Only Linux can tell it that the job has been killed.
func runTied(program *exec.Cmd) error { return program.Run() }
