package file

import (
	"context"
	"io"
	"os"
	"strings"

	"github.com/jobrun/jobrun/components"
)

// device writes to what cannot be staged or cut back: standard output, a pipe, /dev/null.
type device struct {
	untimed
	path    string
	layout  *layout
	workers int

	file    *os.File
	records components.FileWriter
	// The header waits for the first row, so that a run that fails at once prints nothing.
	started bool
	// abandoned says that a call is still blocked, and owns the fields above.
	abandoned bool
}

func isDevice(path string) bool {
	// These are links to whatever the process was given, which may be a regular file.
	if path == "/dev/stdout" || path == "/dev/stderr" || strings.HasPrefix(path, "/dev/fd/") {
		return true
	}
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular() && !info.IsDir()
}

func newDevice(o *Output, run *components.Run) *device {
	d := &device{path: o.pattern, layout: o.layout, workers: run.Executors}
	switch {
	case o.Path.Text == standard || d.path == "/dev/stdout":
		d.file = os.Stdout
	case d.path == "/dev/stderr":
		d.file = os.Stderr
	}
	return d
}

// interruptibly calls what blocks for as long as nobody reads the pipe, and stops waiting when ctx ends.
func (d *device) interruptibly(ctx context.Context, call func() error) error {
	if d.abandoned {
		return io.ErrClosedPipe
	}
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		d.abandoned = true
		return context.Cause(ctx)
	}
}

func (d *device) open(ctx context.Context) error {
	return d.interruptibly(ctx, func() (err error) {
		if d.file == nil {
			d.file, err = os.OpenFile(d.path, os.O_WRONLY|os.O_APPEND, 0)
		}
		return err
	})
}

func (d *device) write(ctx context.Context, pieces []piece) error {
	return d.interruptibly(ctx, func() error {
		for _, p := range pieces {
			if err := d.writePiece(p); err != nil {
				return err
			}
		}
		return nil
	})
}

func (d *device) writePiece(p piece) error {
	var separator []byte
	if d.started {
		separator = d.layout.dialect.pack(d.layout.separator)
	}
	switch err := d.start(); {
	case err != nil:
		return err
	case p.record != nil:
		return d.records.Write(p.record)
	case p.packed:
		return writeAll(d.file, separator, p.data)
	}
	return writeAll(d.file, separator, d.layout.dialect.pack(p.data))
}

func (d *device) start() (err error) {
	switch {
	case d.started:
	case d.layout.newWriter != nil:
		d.records, err = d.layout.newWriter(d.file, d.workers)
	default:
		err = writeAll(d.file, d.layout.dialect.Start)
	}
	d.started = true
	return err
}

// Prepare does nothing: the end of the file is what tells a reader that the run succeeded.
func (d *device) Prepare(context.Context, *components.Output) error { return nil }

func (d *device) Publish(ctx context.Context) error {
	return d.interruptibly(ctx, func() error {
		if err := d.start(); err != nil {
			return err
		}
		if d.records != nil {
			return d.records.Close()
		}
		return writeAll(d.file, d.layout.dialect.pack(d.layout.footer))
	})
}

func (d *device) Save() ([]byte, error) { return nil, nil }

func (d *device) close() error {
	if d.abandoned || d.file == nil || d.file == os.Stdout || d.file == os.Stderr {
		return nil
	}
	file := d.file
	d.file = nil
	return file.Close()
}

func writeAll(w io.Writer, parts ...[]byte) error {
	for _, part := range parts {
		if len(part) > 0 {
			if _, err := w.Write(part); err != nil {
				return err
			}
		}
	}
	return nil
}
