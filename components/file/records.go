package file

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
)

// The ledger of an input and the journal of an output are logs of JSON lines.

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
		return nil, unlessMissing(err)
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
	return records, cutBack(path, int64(len(data)))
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
