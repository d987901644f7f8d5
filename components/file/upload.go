package file

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/jobrun/jobrun/components/internal/remote"
	"github.com/jobrun/jobrun/internal/store"
)

// uploader takes an output's files to a server. The output publishes them to a mirror in its state folder, with all that
// keeps a crash from losing or repeating rows. A file leaves the mirror once the server has it. A nil uploader does nothing.
type uploader struct {
	server remote.Store
	// mirror has each file under its remote path. Log lists the uploads that have been begun.
	mirror, log string
	// scheme is that of the output's path, such as s3.
	scheme string
	// keep says that a file on the server must not be replaced.
	keep bool
	warn func(message string, args ...any)

	mu sync.Mutex // guards the log and the map
	// ready has the function that publishes each uploaded file.
	ready map[string]func() error
}

const mirrorName = "mirror"

// begunUpload is a line of the log.
type begunUpload struct {
	Path storedPath `json:"path"`
	ID   string     `json:"id"`
}

// openMirror moves the output's folder into the state folder.
func (o *Output) openMirror(dir string, log *slog.Logger) {
	o.uploader = &uploader{
		server: o.Connection.Store(),
		mirror: filepath.Join(dir, mirrorName),
		scheme: schemeOf(o.pattern),
		log:    filepath.Join(dir, "uploads.jsonl"),
		keep:   o.IfExists != "replace" && !o.fresh,
		warn:   log.Warn,
		ready:  map[string]func() error{},
	}
	o.root, o.pattern = o.absolute(o.root), o.absolute(o.pattern)
}

func (u *uploader) remotePath(mirrored string) string {
	return strings.TrimPrefix(mirrored, u.mirror+"/")
}

func schemeOf(path string) string {
	scheme, _, _ := strings.Cut(path, ":")
	return scheme
}

// probe finds out whether a folder can be written to, before any row is acknowledged.
func (u *uploader) probe(folder string) error {
	if u == nil {
		return nil
	}
	_, err := u.send(u.remotePath(filepath.Join(folder, stagingPrefix+"probe")), io.NewSectionReader(strings.NewReader(""), 0, 0))
	u.giveUpAll()
	return err
}

// prepare uploads the staged files out of sight, so that what can fail does so before the checkpoint.
func (u *uploader) prepare(moves []pendingMove) error {
	if u == nil {
		return nil
	}
	return each(moves, parallelSyncs, func(m pendingMove) error {
		path := u.remotePath(string(m.To))
		publish, err := u.upload(string(m.From), path, false)
		if err != nil {
			return fmt.Errorf("writing %s: %w", shown(path), err)
		}
		u.mu.Lock()
		defer u.mu.Unlock()
		u.ready[path] = publish
		return nil
	})
}

// upload returns the function that publishes the file. Again says that an earlier attempt may have done that already.
func (u *uploader) upload(local, path string, again bool) (func() error, error) {
	file, err := store.Local.Open(local)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if u.keep {
		old, err := examine(u.server, path)
		if err == nil && (!again || !u.isCopy(old, newCandidate(local, info))) {
			return nil, errors.New("it exists; remove it, or set if_exists to replace")
		} else if store.UnlessMissing(err) != nil {
			return nil, err
		}
	}
	return u.send(path, io.NewSectionReader(file, 0, info.Size))
}

// isCopy tells the file that an earlier attempt has published from one that another job has put there.
func (u *uploader) isCopy(there, local candidate) bool {
	if there.Size != local.Size {
		return false
	}
	theirs, theirErr := there.hashContent(u.server)
	ours, ourErr := local.hashContent(store.Local)
	return theirErr == nil && ourErr == nil && theirs == ours
}

func (u *uploader) send(path string, content *io.SectionReader) (func() error, error) {
	id, err := u.server.Begin(path)
	if err != nil {
		return nil, err
	}
	u.mu.Lock()
	log, err := os.OpenFile(u.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, stateMode)
	if err == nil {
		_, err = log.Write(appendRecords(nil, begunUpload{storedPath(path), id}))
		err = errors.Join(err, log.Close())
	}
	u.mu.Unlock()
	if err != nil {
		return nil, errors.Join(err, u.server.Discard(path, id))
	}
	return u.server.Upload(path, id, content)
}

// waitingIn returns the files of a mirror, without those that are staged.
func waitingIn(mirror string) (files []string, err error) {
	err = filepath.WalkDir(mirror, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.HasPrefix(entry.Name(), stagingPrefix) {
			return fs.SkipDir
		} else if err == nil && !entry.IsDir() {
			files = append(files, path)
		}
		return store.UnlessMissing(err)
	})
	return files, err
}

// errStranded is for a file whose output has since been pointed at the disk or at another kind of server.
func errStranded(mirror, local string) error {
	return fmt.Errorf("%s has not been uploaded yet, and the output no longer has a connection for it; "+
		"put that back for one run, or move %s to where you want it", shown(strings.TrimPrefix(local, mirror+"/")), local)
}

// resume publishes what the last run has left in the mirror, which an output without a connection must not forget.
func (u *uploader) resume(stateDir string) error {
	if u != nil {
		return u.publishAll()
	}
	mirror := filepath.Join(stateDir, mirrorName)
	files, err := waitingIn(mirror)
	if len(files) > 0 {
		return errStranded(mirror, files[0])
	}
	return err
}

// publishAll empties the mirror.
func (u *uploader) publishAll() error {
	if u == nil {
		return nil
	}
	files, err := waitingIn(u.mirror)
	if err != nil {
		return err
	}
	if len(u.ready) == 0 { // a crash may have left some
		u.giveUpAll()
	}
	if err := each(files, parallelSyncs, u.publish); err != nil {
		return err
	}
	clear(u.ready)
	return store.UnlessMissing(os.Remove(u.log))
}

func (u *uploader) publish(local string) error {
	path := u.remotePath(local)
	if schemeOf(path) != u.scheme {
		return errStranded(u.mirror, local)
	}
	if publish := u.ready[path]; publish == nil || publish() != nil {
		publish, err := u.upload(local, path, true)
		if err == nil {
			err = publish()
		}
		if err != nil {
			return fmt.Errorf("writing %s, which waits in %s until it is uploaded or you move it away: %w", shown(path), local, err)
		}
	}
	if err := os.Remove(local); err != nil {
		return err
	}
	err := store.Sync(filepath.Dir(local))
	u.prune(local)
	return store.UnlessMissing(err)
}

// prune removes the empty folders of the mirror that lie above a path.
func (u *uploader) prune(path string) {
	for folder := range store.FoldersAbove(path) {
		if os.Remove(folder) != nil || folder == u.mirror {
			return
		}
	}
}

// discardAll takes back the uploads that have not been published.
func (u *uploader) discardAll() error {
	begun, err := readRecords[begunUpload](u.log)
	if err == nil {
		err = each(begun, parallelSyncs, func(b begunUpload) error { return u.server.Discard(string(b.Path), b.ID) })
	}
	if err != nil {
		return err
	}
	return store.UnlessMissing(os.Remove(u.log))
}

// giveUpAll forgets what the server will not take back, so that this cannot keep a job from running once its path has been put right.
func (u *uploader) giveUpAll() {
	if err := u.discardAll(); err != nil {
		u.warn("unfinished uploads could not be removed from the server", "error", err)
		_ = os.Remove(u.log) // or else it is tried again
	}
}

func (u *uploader) close(root string) error {
	if u == nil {
		return nil
	}
	_ = u.discardAll() // or else the next run does
	u.prune(filepath.Join(root, hole))
	return u.server.Close()
}
