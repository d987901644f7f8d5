package spark

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"io"
	"os"
	"time"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
)

// bundle is all that another process needs to load the same job. It holds the job's secrets,
// so it goes only into private files and pipes.
type bundle struct {
	Path         string
	Text         []byte
	Params       map[string]string
	At           time.Time
	Surroundings jobfile.Surroundings
}

// newBundle leaves it to the first load to fill in the surroundings, and to report a file that cannot be read.
func newBundle(path string, options executor.Options) *bundle {
	b := &bundle{Path: path, Text: options.Text, Params: options.Params, At: cmp.Or(options.At, time.Now())}
	if f, err := os.Open(path); err == nil {
		defer f.Close()
		if text, err := io.ReadAll(io.LimitReader(f, jobfile.MaxBytes+1)); err == nil && b.Text == nil {
			b.Text = text
		}
	}
	return b
}

func (b *bundle) load(options executor.Options) (*executor.Job, error) {
	options.Text, options.Params, options.At, options.Surroundings = b.Text, b.Params, b.At, &b.Surroundings
	return executor.Load(b.Path, options)
}

// encode uses gob, which keeps names and values that are not UTF-8. All processes run the same binary.
func encode(value any) ([]byte, error) {
	var encoded bytes.Buffer
	err := gob.NewEncoder(&encoded).Encode(value)
	return encoded.Bytes(), err
}

func decode(encoded []byte, into any) error {
	return gob.NewDecoder(bytes.NewReader(encoded)).Decode(into)
}
