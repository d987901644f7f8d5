// Package connector is a durable source and a sink, as small as correct ones can be.
// Their broker is a folder, in which each file is a message and the names give the order.
package connector

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Source reads the messages in a folder, and removes each once its rows are confirmed.
type Source struct {
	Folder components.Path   `yaml:"folder" required:"true" doc:"The folder that has the messages."`
	Format components.Format `yaml:"format" doc:"How a message spells its rows."`
	Stop   *components.Stop  `yaml:"stop" doc:"When to end. Without it the job runs until it is signalled."`
	components.Input
	components.Reader[message]

	// taken has the files of the last listing that have been handed to the job.
	taken map[string]bool
	// newest is the last name of the last listing. A listing that is made while files arrive can have a later file
	// without an earlier one, so only the files up to this name are known to be all there.
	newest string
}

var _ components.Source = (*Source)(nil)

// Plan checks the settings, and declares the columns.
func (s *Source) Plan(p *components.Plan) {
	s.PlanReader(p, &s.Input, s.Format.PlanDecoder(p, &s.Input), func(name string) (components.Item[message], error) {
		return components.Item[message]{}, schema.Unknown("metadata item", name, nil)
	})
}

// Delivers says that a message comes again until it is acknowledged.
func (s *Source) Delivers() components.Delivers {
	return components.Delivers{Guarantee: components.Acknowledged, Stop: s.Stop}
}

// Open starts again from the oldest message that is not acknowledged.
func (s *Source) Open(context.Context, *components.Run) error {
	s.taken = nil
	return nil
}

// Read waits for messages. The executor calls Ack only when nothing of them can be lost any more.
func (s *Source) Read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	messages, err := s.take(limit)
	for err == nil && len(messages) == 0 {
		select {
		case <-ctx.Done():
			return components.Chunk{}, context.Cause(ctx)
		case <-time.After(10 * time.Millisecond):
			messages, err = s.take(limit)
		}
	}
	chunk := s.Chunk(messages)
	chunk.Ack = func(context.Context) error {
		var faults []error
		for _, m := range messages {
			faults = append(faults, os.Remove(m.path))
		}
		return errors.Join(faults...)
	}
	return chunk, err
}

func (s *Source) take(limit components.Limit) ([]message, error) {
	entries, err := os.ReadDir(string(s.Folder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, components.Passing(err) // it may be mounted again in a moment
	}
	var messages []message
	taken := map[string]bool{}
	for _, entry := range entries {
		path := filepath.Join(string(s.Folder), entry.Name())
		taken[path] = s.taken[path]
		full := len(messages) == limit.Rows || limit.Bytes <= 0
		if full || taken[path] || strings.HasPrefix(entry.Name(), ".") || entry.Name() > s.newest {
			continue
		}
		body, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		messages = append(messages, message{path, body})
		taken[path] = true
		limit.Bytes -= len(body)
	}
	s.taken = taken
	if len(entries) > 0 {
		s.newest = entries[len(entries)-1].Name()
	}
	return messages, err
}

// Close has nothing to let go of.
func (*Source) Close(context.Context) error { return nil }

type message struct {
	path string
	body []byte
}

func (m message) Body() []byte               { return m.body }
func (m message) Place() string              { return m.path }
func (m message) AppendID(dst []byte) []byte { return append(dst, filepath.Base(m.path)...) }
