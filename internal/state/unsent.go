package state

import (
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Mirror is the folder, within an output's own, in which files wait for their upload. It may have the only copy of
// acknowledged rows, so a reset moves it aside, just as it leaves the hidden folder beside a local output.
const Mirror = "mirror"

// UnsentPath returns where a reset puts them.
func (f Folder) UnsentPath() string { return filepath.Join(f.Dir, "unsent") }

// keepUnsent takes a component's own folder.
func (f Folder) keepUnsent(own string) error {
	mirror, hasFiles := filepath.Join(own, Mirror), false
	_ = filepath.WalkDir(mirror, func(_ string, entry fs.DirEntry, err error) error { // most components have none
		hasFiles = hasFiles || err == nil && !entry.IsDir()
		return nil
	})
	if !hasFiles {
		return nil
	}
	if _, err := makeDir(f.UnsentPath()); err != nil {
		return err
	}
	name := filepath.Base(own) + time.Now().UTC().Format("-20060102T150405.000000000Z")
	return os.Rename(mirror, filepath.Join(f.UnsentPath(), name))
}

func (f Folder) keepAllUnsent() error {
	for suffix, pattern := range map[string]string{".components": "*", ".partitions": "*.components/*"} {
		folders, _ := fs.Glob(os.DirFS(f.path(suffix)), pattern) // the pattern is well formed
		for _, own := range folders {
			if err := f.keepUnsent(filepath.Join(f.path(suffix), own)); err != nil {
				return err
			}
		}
	}
	return nil
}
