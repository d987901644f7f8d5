package state

import (
	"os"
	"path/filepath"
)

// ComponentLists returns the files of JSON Lines in a component's own folder, such as that of the files it has read.
func (f Folder) ComponentLists(component string) (paths []string) {
	dir := f.componentPath(component)
	entries, _ := os.ReadDir(dir) // most components have no folder
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".jsonl" {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}
