package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/jobrun/jobrun/executor"
)

// signalWatcher drains a job on the first SIGINT, SIGTERM or SIGHUP, and abandons it on the second.
type signalWatcher struct {
	signals chan os.Signal
	done    chan struct{}
	first   syscall.Signal
}

func watchSignals(ctx context.Context, job *executor.Job) (context.Context, *signalWatcher) {
	ctx, abandon := context.WithCancelCause(ctx)
	w := &signalWatcher{signals: make(chan os.Signal, 4), done: make(chan struct{})}
	// Catching SIGPIPE turns a closed standard output into an error, so the run still cleans up and reports.
	signal.Notify(w.signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGPIPE)
	if !signal.Ignored(syscall.SIGHUP) { // nohup keeps its meaning
		signal.Notify(w.signals, syscall.SIGHUP)
	}
	go func() {
		defer close(w.done)
		defer abandon(nil)
		for received := range w.signals {
			switch {
			case received == syscall.SIGPIPE:
			case received == syscall.SIGUSR1:
				job.Suspend()
			case received == syscall.SIGUSR2:
				job.Resume()
			case w.first == 0:
				w.first = received.(syscall.Signal)
				job.Stop()
			default:
				abandon(fmt.Errorf("%w: a second signal abandoned the rows on their way, unacknowledged", executor.ErrInterrupted))
			}
		}
	}()
	return ctx, w
}

// end stops watching, and returns the exit code of a run that was interrupted.
func (w *signalWatcher) end() int {
	// A late signal must not kill the process before the report is written.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGPIPE)
	signal.Stop(w.signals)
	close(w.signals)
	<-w.done
	return 128 + int(w.first)
}
