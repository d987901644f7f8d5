package natsload

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"
)

// child is the command under test.
type child struct {
	cmd    *exec.Cmd
	output bytes.Buffer
	onExit func(error)
	exited chan struct{}
	// stopping says that the exit is expected, and onExit is not to hear of it.
	stopping atomic.Bool
}

func newChild(command []string, onExit func(error), env ...string) *child {
	c := &child{cmd: exec.Command(command[0], command[1:]...), onExit: onExit, exited: make(chan struct{})}
	c.cmd.Env, c.cmd.Stdout, c.cmd.Stderr = append(os.Environ(), env...), &c.output, &c.output
	return c
}

func (c *child) start() error {
	if err := c.cmd.Start(); err != nil {
		return err
	}
	go func() {
		defer close(c.exited)
		_ = c.cmd.Wait() // stop reads the exit code
		if !c.stopping.Load() {
			c.onExit(errors.New("the command ended early"))
		}
	}()
	return nil
}

// stop ends the command, if it is running, and notes what it used.
func (c *child) stop(result *Result) error {
	if c.cmd.Process == nil {
		return nil
	}
	select {
	case <-c.exited:
	default:
		// The figure in the exit status would include this process's memory at the fork.
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.cmd.Process.Pid))
		if _, peak, found := strings.Cut(string(status), "VmHWM:"); found {
			_, _ = fmt.Sscan(peak, &result.PeakBytes)
			result.PeakBytes <<= 10
		}
		c.stopping.Store(true)
		_ = c.cmd.Process.Signal(os.Interrupt)
		defer time.AfterFunc(patience, func() { _ = c.cmd.Process.Kill() }).Stop()
		<-c.exited
	}
	state := c.cmd.ProcessState
	result.CPU = state.UserTime() + state.SystemTime()
	if !state.Success() {
		return fmt.Errorf("the command ended with %s", state)
	}
	return nil
}
