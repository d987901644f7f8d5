package file

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/store"
	"github.com/jobrun/jobrun/schema"
)

// A watch publishes the rows of a file as it goes, and cannot end for somebody to mend the file. So it first
// screens each one in a pass of its own, and sets it aside whole if that finds what would fail another run.

// rejectedFolder is the subfolder of move_to for the files that are set aside.
const rejectedFolder = "rejected"

// screenSome goes on with screening the current file, and ends in.screening once that has passed. It
// returns now and then, so that the job can stop, and so that the input does not count as idle.
func (in *Input) screenSome() error {
	const stint = 20 * time.Millisecond
	file := in.screening
	for began := time.Now(); time.Since(began) < stint; {
		p, err := file.split()
		if errors.Is(err, io.EOF) {
			defer file.close()
			in.screening = nil
			return cmp.Or(file.allRejected(), in.checkColumns(file))
		} else if err != nil {
			return file.explain(err)
		}
		// The splitter finds all damage in text, so once that has a good row it need not be decoded.
		if !file.Good || file.format.traits.Binary {
			decoded, err := p.block.Decode()
			if err != nil {
				return file.explain(err)
			}
			file.count(p, decoded.Record.NumRows() > 0, decoded.Rejects, 0)
			decoded.Record.Release()
		}
		p.block.Release()
	}
	return nil
}

// passOver is for a watch that has no rows to give. If the current file has a fault, it gives that file up:
// one that has changed waits until it has settled again, and a bad one is set aside.
func (in *Input) passOver() (components.Chunk, error) {
	file, cause := in.current, in.current.fault
	if cause == nil {
		return pause(), nil
	}
	in.closeCurrent()
	switch {
	case in.server != nil && in.server.failed.Load():
		return components.Chunk{}, cause
	case errors.Is(cause, store.ErrChanged) || !file.unchanged(in.store):
		in.leaveForLater(file)
		return pause(), nil
	case errors.As(cause, new(syscall.Errno)) && !errors.Is(cause, fs.ErrPermission):
		return components.Chunk{}, cause // the machine is at fault, not the file
	}
	refused := file.candidate
	refused.RefusedUnder = in.settingsHash()
	if in.MoveTo != "" {
		refused.Relative = storedPath(filepath.Join(rejectedFolder, string(refused.Relative)))
	}
	return components.Chunk{
		Messages: 1,
		Bytes:    file.Size,
		Decode: func(out *components.Output) error {
			reason := fmt.Errorf("the file was set aside: %w", cause)
			out.Reject(components.Batch{Origin: &wholeFile{file.name}}, schema.RowError{Err: reason})
			return nil
		},
		Done: func() error {
			in.run.Dropped(1, "a file was set aside: "+cause.Error())
			in.progress.finish(refused)
			return nil
		},
		Ack: func(context.Context) error { return in.progress.retire(1) },
	}, nil
}

// pause is a chunk without rows that shows that the input is at work.
func pause() components.Chunk {
	return components.Chunk{Messages: 1, Decode: func(*components.Output) error { return nil }}
}

// settingsHash changes with the settings that decide whether a file can be read.
func (in *Input) settingsHash() string {
	format := in.Format
	format.Template, format.Proto, format.ImportPaths = nil, "", nil                                // which say where the job lies
	settings, _ := json.Marshal([]any{format, in.OnMismatch, in.OnNanoseconds, in.Schema.String()}) // plain values always marshal
	if in.Format.Template != nil {
		settings = append(settings, in.Format.Template.Text...)
	}
	return fmt.Sprintf("%x", xxh3.Hash(settings))
}

// wholeFile is the origin of the reject that stands for a file.
type wholeFile struct{ name string }

func (f *wholeFile) Place(int) string                  { return f.name }
func (f *wholeFile) Data(int) []byte                   { return []byte{} }
func (f *wholeFile) AppendID(dst []byte, _ int) []byte { return dst }
