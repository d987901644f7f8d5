package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/jobrun/jobrun/executor"
)

// writeReport does nothing without a path.
func writeReport(path string, report *executor.Report) error {
	if path == "" {
		return nil
	}
	if err := writeFile(path, indentedJSON(report)); err != nil {
		return fmt.Errorf("cannot write the report: %w", err)
	}
	return nil
}

func indentedJSON(value any) []byte {
	text, _ := json.MarshalIndent(value, "", "  ") // reports and results hold nothing that JSON cannot
	return append(text, '\n')
}

// writeFile replaces a file in one step, so that nothing reads half of it. A device, pipe or link is written through.
func writeFile(path string, content []byte) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, content, 0o666)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return renameio.WriteFile(path, content, 0o666, renameio.WithTempDir(filepath.Dir(path)))
}
