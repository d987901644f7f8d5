package spark

import (
	"archive/zip"
	"bytes"
	"compress/flate"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/store"
)

// bucket is the folder of one run on a server. A folder in it is one zip file, so that it appears whole or not at all.
type bucket struct {
	distribute.Bucket
	// run is the name of that folder. If it is empty, names start with the folder of their run.
	run string
}

func isBucket(staging string) bool { return strings.Contains(staging, "://") }

// openBucket uses the job's connection named staging, or else its only one that can stage.
func openBucket(graph *executor.Graph, address string) (distribute.Bucket, error) {
	var stagers []distribute.Stager
	for _, server := range graph.Connections {
		stager, ok := server.Connection.(distribute.Stager)
		if ok && server.Name == "staging" {
			return stager.Bucket(address)
		} else if ok {
			stagers = append(stagers, stager)
		}
	}
	if len(stagers) != 1 {
		return nil, fmt.Errorf("the job has %d s3 connections; add one named staging under connections", len(stagers))
	}
	return stagers[0].Bucket(address)
}

// push leaves a file alone that is there already.
func (b *bucket) push(name, local string) error {
	if err := b.Upload(path.Join(b.run, name), local); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (b *bucket) read(name string) ([]byte, error) {
	var content bytes.Buffer
	err := b.Download(path.Join(b.run, name), &content)
	return content.Bytes(), err
}

func (b *bucket) names(pattern string) ([]string, error) {
	names, err := b.Names(path.Join(b.run, pattern))
	for i, name := range names {
		names[i] = strings.TrimPrefix(name, b.run+"/")
	}
	return names, err
}

func (b *bucket) pushFolder(name, dir string) error {
	file, err := os.Create(dir + ".zip")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	archive := zip.NewWriter(file)
	unpacked := func(w io.Writer) (io.WriteCloser, error) { return flate.NewWriter(w, flate.NoCompression) }
	archive.RegisterCompressor(zip.Deflate, unpacked)
	if err := errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), file.Close()); err != nil {
		return err
	}
	return b.push(name, file.Name())
}

// pullFolder fetches a folder once.
func (b *bucket) pullFolder(name, dir string) error {
	if store.Exists(dir) {
		return nil
	}
	file, err := os.Create(dir + ".zip")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(b.Download(path.Join(b.run, name), file), file.Close()); err != nil {
		return err
	}
	archive, err := zip.OpenReader(file.Name())
	if err != nil {
		return err
	}
	defer archive.Close()
	return os.CopyFS(dir, archive)
}
