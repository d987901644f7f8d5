package spark

import (
	"crypto/rand"
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/distribute"
)

// uploader returns the output to which the channel leads, if the tasks write its files themselves. No rows then cross.
func (c *channel) uploader() distribute.Uploader {
	if uploader, ok := c.edge.To.Component.(distribute.Uploader); ok && c.packs() && uploader.SharesUploads() {
		return uploader
	}
	return nil
}

func (c *channel) notePrefix() string {
	return fmt.Sprintf("upload-%x-", xxh3.HashString(c.edge.To.Name))
}

// attachUploader has the attempt run its own copy of an output.
func (a *attempt) attachUploader(own *part, c *channel, runID string) {
	output := c.edge.To
	a.uploads[output.Name] = c.uploader().UploadShare(runID, a.task, func(note []byte) error {
		return a.write(c.notePrefix()+rand.Text(), note)
	})
	own.attach(output.Name, c.edge, output.Component.(components.Sink))
	attached := own.Nodes[len(own.Nodes)-1]
	attached.Connection, attached.Traits = output.Connection, output.Traits
}

// adoptUploads hands the outputs what the tasks have uploaded for them: in this run, or in any if runs is a pattern.
func (d *driver) adoptUploads(s staging, runs string, done []*outcome) error {
	for _, c := range d.channels {
		if c.uploader() == nil {
			continue
		}
		names, err := s.names(runs + c.notePrefix() + "*")
		if err != nil {
			return err
		}
		notes := make([][]byte, len(names))
		err = inParallel(len(names), func(i int) (err error) {
			notes[i], err = s.read(names[i])
			return err
		})
		if err != nil {
			return err
		}
		var outcomes [][]byte
		for _, o := range done {
			if uploads := o.Uploads[c.edge.To.Name]; uploads != nil {
				outcomes = append(outcomes, uploads)
			}
		}
		if err := c.uploader().Adopt(notes, outcomes); err != nil {
			return fmt.Errorf("%s: %w", c.edge.To.Name, err)
		}
	}
	return nil
}
