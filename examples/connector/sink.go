package connector

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/jobrun/jobrun/components"
)

// Types are what a program adds to those of all.Types.
var Types = []components.Type{
	{Name: "folder_input", Doc: "Reads the messages in a folder.", New: func() components.Component { return new(Source) }},
	{Name: "folder_output", Doc: "Writes each row as a file.", New: func() components.Component { return new(Sink) }},
}

// Sink writes each row as a message into a folder.
type Sink struct {
	Folder components.Path   `yaml:"folder" required:"true" doc:"The folder that takes the messages."`
	Format components.Format `yaml:"format" doc:"How a message spells its row."`

	encoder components.Encoder
	runID   string
	written int
}

var _ components.Sink = (*Sink)(nil)

// Plan checks that the format can spell the columns.
func (s *Sink) Plan(p *components.Plan) { s.encoder = s.Format.PlanEncoder(p) }

// Open fails before anything is read if the folder is not there.
func (s *Sink) Open(_ context.Context, run *components.Run) error {
	s.runID = run.ID
	_, err := os.Stat(string(s.Folder))
	return err
}

// Stage encodes on any executor. Commit writes in source order, and after a passing fault goes on where it was.
func (s *Sink) Stage(batch components.Batch, out *components.Output) (components.Delivery, error) {
	var messages components.Messages
	out.Reject(batch, s.encoder.Encode(batch.Record, &messages)...)
	next := 0
	return components.Delivery{Commit: func(context.Context, components.Conn, *components.Output) error {
		for ; next < len(messages.Ends); next++ {
			// The run's id sorts by time, and keeps these names apart from those of other jobs.
			path := filepath.Join(string(s.Folder), fmt.Sprintf("%s-%012d", s.runID, s.written))
			err := renameio.WriteFile(path, messages.At(next), 0o644, renameio.WithTempDir(string(s.Folder)))
			if errors.Is(err, fs.ErrNotExist) {
				return components.Passing(err)
			} else if err != nil {
				return err
			}
			s.written++
		}
		return s.syncFolder()
	}}, nil
}

// syncFolder makes the new names outlast a power cut. Only then may the rows count as confirmed.
func (s *Sink) syncFolder() error {
	folder, err := os.Open(string(s.Folder))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// Close has nothing to let go of.
func (*Sink) Close(context.Context) error { return nil }
