package spark

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jobrun/jobrun/components"
)

// Module is the Python side, which is both the application that is submitted and a module for users' programs.
//
//go:embed jobrun_spark.py
var Module string

// stopWithin is how long Spark has to end its application when the run is stopped.
const stopWithin = 10 * time.Second

// Submit returns the scheduler that calls spark-submit with the given arguments.
func Submit(args []string) (Scheduler, error) {
	program := "spark-submit"
	if home := os.Getenv("SPARK_HOME"); home != "" {
		program = filepath.Join(home, "bin", program)
	}
	program, err := exec.LookPath(program)
	if err != nil {
		return nil, fmt.Errorf("%w; install Spark (the package pyspark has it), and put it on the PATH or set SPARK_HOME", err)
	}
	return func(ctx context.Context, run *components.Run, app Application) error {
		script := filepath.Join(app.Folder, "jobrun_spark.py")
		if err := errors.Join(os.WriteFile(script, []byte(Module), 0o600), copyBinary(filepath.Join(app.Folder, "jobrun"))); err != nil {
			return err
		}
		// Of two names, spark-submit takes the later.
		command := slices.Concat([]string{"--name", "jobrun " + app.Job}, args, []string{script, app.Folder, app.Staging})
		for _, tasks := range app.Rounds {
			command = append(command, strconv.Itoa(tasks))
		}
		return submit(ctx, run, exec.CommandContext(ctx, program, command...))
	}, nil
}

// copyBinary stages this very program, which may have components of its own.
func copyBinary(target string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	from, err := os.Open(self)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}

// submit keeps what Spark prints in the state folder, since a clean run is silent.
func submit(ctx context.Context, run *components.Run, cmd *exec.Cmd) error {
	dir, err := run.Dir()
	if err != nil {
		return err
	}
	log, err := os.OpenFile(filepath.Join(dir, "spark.log"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	run.Log.Info("Spark's output goes to a file", "file", log.Name())
	// In a group of its own, Spark hears of Ctrl-C only from us, and its helpers can be ended with it.
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, stopWithin
	err = cmd.Run()
	if err == nil {
		return nil
	}
	if cmd.Process != nil {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // the group is mostly gone by now
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("spark-submit failed (%w)%s; its output is in %s", err, complaint(log.Name()), log.Name())
}

// complaints finds what the glue says of a failed job, or else what spark-submit, Java or Python say when they give up.
var complaints = []*regexp.Regexp{
	regexp.MustCompile(`(?m)^jobrun: (.+)$`),
	regexp.MustCompile(`(?m)^(?:Error: |Exception in thread "main" |: )(.+)$`),
	regexp.MustCompile(`(\S.*)\s*\z`),
}

func complaint(path string) string {
	printed, _ := os.ReadFile(path) // without it, the exit status must do
	for _, pattern := range complaints {
		if match := pattern.FindSubmatch(printed); match != nil {
			return fmt.Sprintf(": %.500s", strings.TrimSpace(string(match[1])))
		}
	}
	return ""
}
