// Package rejectfile reads and writes files of rejects, which have a JSON object on each line.
package rejectfile

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/components/replay"
)

// Reject is one line. Those that an output or an early release has written have only the first four fields.
type Reject struct {
	Component string `json:"component"`
	Reason    string `json:"reason"`
	Origin    string `json:"origin"`
	Data      string `json:"data"`

	// ID is the same if a crash makes the job store the reject twice.
	ID   string    `json:"id,omitempty"`
	Time time.Time `json:"time,omitzero"`
	Job  string    `json:"job,omitempty"`
	Run  string    `json:"run,omitempty"`
	// Input is the source or step that the row came from, and Link the key by which it reached the component, unless that is from.
	Input     string `json:"input,omitempty"`
	Link      string `json:"link,omitempty"`
	Partition *int   `json:"partition,omitempty"`
	Form      Form   `json:"form,omitempty"`
	// Row, from 1, says which of a message's Rows was rejected. Both are zero if it gave only one.
	Row  int `json:"row,omitempty"`
	Rows int `json:"rows,omitempty"`
	replay.Envelope
}

// Form says what the data of a reject is.
type Form string

// The forms.
const (
	Message Form = ""       // as it arrived at the input
	Row     Form = "row"    // as it came to the component, in JSON
	Result  Form = "result" // a row that the component was making
)

// NewID returns the id of the reject that these parts describe.
func NewID(parts ...string) string {
	hash := xxh3.New()
	for _, part := range parts {
		_, _ = hash.WriteString(strconv.Itoa(len(part)) + ":" + part) // it cannot fail
	}
	sum := hash.Sum128().Bytes()
	return hex.EncodeToString(sum[:])
}

// Append appends the reject's line.
func (r *Reject) Append(dst []byte) []byte {
	line := bytes.NewBuffer(dst)
	encoder := json.NewEncoder(line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(r) // plain values always encode
	return line.Bytes()
}

// The origins that name one message of a broker for ever, and those of rows that no input has read.
var (
	lastingOrigin = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`, (sequence|stored message|offset) \d+$|^/(queue|topic)/.* ID:\S+$`)
	})
	madeOrigin = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:row \d+ (?:of|into)|the output of) (\S+)$`) })
)

// Reader reads the lines of a file.
type Reader struct {
	lines *bufio.Reader
	// repeats counts the lines without an id by their content.
	repeats map[string]int
}

// NewReader starts at the first line.
func NewReader(r io.Reader) *Reader {
	return &Reader{bufio.NewReaderSize(r, 64<<10), map[string]int{}}
}

// Next returns the next line that is not blank, or io.EOF. The reject is nil if the line is none, as when a crash has cut it.
func (r *Reader) Next() (line []byte, reject *Reject, err error) {
	for len(bytes.TrimSpace(line)) == 0 {
		line, err = r.lines.ReadBytes('\n')
		if err != nil && (len(line) == 0 || !errors.Is(err, io.EOF)) {
			return nil, nil, err
		}
	}
	if json.Unmarshal(line, &reject) != nil || reject == nil || reject.Component == "" {
		return line, nil, nil
	}
	if reject.ID == "" {
		r.complete(reject)
	}
	return line, reject, nil
}

// complete works out what a line with only the columns of a reject port lacks.
func (r *Reader) complete(reject *Reject) {
	reject.ID = NewID(reject.Component, reject.Origin, reject.Data)
	if !lastingOrigin().MatchString(reject.Origin) {
		r.repeats[reject.ID]++
		reject.ID = NewID(reject.ID, strconv.Itoa(r.repeats[reject.ID]))
	}
	switch maker := madeOrigin().FindStringSubmatch(reject.Origin); {
	case reject.Origin == reject.Component, maker != nil && maker[1] == reject.Component:
		reject.Form = Result
	case maker != nil:
		reject.Form, reject.Input = Row, maker[1]
	}
}

// Each calls visit for every line, until that returns an error.
func Each(file io.Reader, visit func(line []byte, reject *Reject) error) error {
	for reader := NewReader(file); ; {
		line, reject, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := visit(line, reject); err != nil {
			return err
		}
	}
}

// Check refuses a file whose first lines have no reject, as one in another format.
func Check(file io.Reader, name string) error {
	const mostLines = 100
	reader := NewReader(file)
	for lines := range mostLines {
		_, reject, err := reader.Next()
		if errors.Is(err, io.EOF) && lines > 0 {
			break
		} else if reject != nil || errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return fmt.Errorf("%s is not JSON Lines with the columns component, reason, origin and data; "+
		"if it has rejects in another format, convert it with a job that reads it and writes a .jsonl file", name)
}
