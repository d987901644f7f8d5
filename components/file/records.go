package file

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/jobrun/jobrun/internal/store"
)

// The read list of an input and the journal of an output are logs of JSON lines.

func appendRecords[T any](dst []byte, records ...T) []byte {
	for _, record := range records {
		line, _ := json.Marshal(record) // plain structs always marshal
		dst = append(append(dst, line...), '\n')
	}
	return dst
}

// readRecords reads a log, which may be missing. It removes a last line that a crash left unfinished.
func readRecords[T any](path string) ([]T, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, store.UnlessMissing(err)
	}
	data = data[:bytes.LastIndexByte(data, '\n')+1]
	var records []T
	for line := range bytes.Lines(data) {
		var record T
		if err := json.Unmarshal(line, &record); err != nil {
			return nil, damagedState(path, err)
		}
		records = append(records, record)
	}
	return records, store.CutBack(path, int64(len(data)))
}

// stateMode keeps state private.
const stateMode = 0o600

// appendState adds to a file of state. With sync it returns once the data is on disk.
func appendState(path string, data []byte, sync bool) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, stateMode)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err == nil && sync {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

func replaceState(path string, data []byte) error {
	return store.Put(path, stateMode, time.Time{}, bytes.NewReader(data))
}

func damagedState(what string, cause error) error {
	return fmt.Errorf("%s is damaged (%w); restore the state folder, or reset this component with jobrun state JOB --reset COMPONENT",
		what, cause)
}

// storedPath is a path in stored state. JSON would change a name that is not UTF-8, so it is quoted first.
type storedPath string

func (p storedPath) MarshalText() ([]byte, error) {
	quoted := strconv.AppendQuote(nil, string(p))
	return quoted[1 : len(quoted)-1], nil
}

func (p *storedPath) UnmarshalText(text []byte) error {
	path, err := strconv.Unquote(`"` + string(text) + `"`)
	*p = storedPath(path)
	return err
}
