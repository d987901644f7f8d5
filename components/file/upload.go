package file

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/remote"
	"github.com/jobrun/jobrun/internal/state"
	"github.com/jobrun/jobrun/internal/store"
)

// uploader takes an output's files to a server. The output publishes them to a mirror in its state folder, with all that
// keeps a crash from losing or repeating rows. A file leaves the mirror once the server has it. A nil uploader does nothing.
type uploader struct {
	server remote.Store
	// mirror has each file under its remote path.
	mirror string
	log    uploadLog
	// scheme is that of the output's path, such as s3. Account stands for the server and its user.
	scheme, account string
	// keep says that a file on the server must not be replaced.
	keep bool
	warn func(message string, args ...any)
	// spared says that the next run may still publish uploads of the log, so that close must leave them.
	spared bool

	// early sends the files that are still being written.
	early errgroup.Group
	mu    sync.Mutex // guards the maps and the transfers in them
	// growing and ready have the uploads of unfinished and of finished files, by their remote path.
	growing map[string]*transfer
	ready   map[string]store.Upload
}

// transfer is the upload of a file that is still being written.
type transfer struct {
	upload store.Upload
	// offered is the size that the file had when it was last sent.
	offered int64
	sending bool
}

// openMirror moves the output's folder into the state folder.
func (o *Output) openMirror(dir string, run *components.Run) {
	o.uploader = &uploader{
		server:  o.Connection.Store(run),
		mirror:  filepath.Join(dir, state.Mirror),
		log:     uploadLog{path: filepath.Join(dir, "uploads.jsonl")},
		scheme:  schemeOf(o.pattern),
		account: fmt.Sprintf("%q %q", o.Connection.Settings().URLs, o.Connection.Settings().Username),
		keep:    o.IfExists != "replace" && !o.fresh,
		warn:    run.Log.Warn,
		spared:  true,
		growing: map[string]*transfer{},
		ready:   map[string]store.Upload{},
	}
	o.uploader.early.SetLimit(parallelSyncs)
	if o.share != nil {
		o.uploader.log.tell = o.share.begun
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
	upload, err := u.begin(u.remotePath(filepath.Join(folder, remote.ProbeName)))
	if err == nil {
		err = u.server.Send(&upload, io.NewSectionReader(strings.NewReader(""), 0, 0), true)
	}
	u.giveUpAll()
	return err
}

// warnOfNewFolder speaks once in the life of a stream's folder. The server cannot tell whether an earlier one was lost with rows in it.
func (u *uploader) warnOfNewFolder(dir string) error {
	mark := filepath.Join(dir, "used")
	if _, err := os.Stat(mark); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	u.warn("this output's state folder is new, as it should be only on its first run. Acknowledged rows wait there until their file rolls, "+
		"so if a run was killed and its folder is gone, those are lost; keep the folder on a disk that outlasts the process", "folder", dir)
	return os.WriteFile(mark, nil, stateMode)
}

func (u *uploader) begin(path string) (store.Upload, error) {
	upload, err := u.server.Begin(path)
	if err != nil {
		return upload, err
	}
	if err := u.log.begun(upload); err != nil {
		return upload, errors.Join(err, u.server.Discard(upload))
	}
	return upload, nil
}

// send begins the upload of a local file, or goes on with it.
func (u *uploader) send(upload *store.Upload, local string, whole bool) error {
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err == nil && upload.ID == "" {
		*upload, err = u.begin(upload.Path)
	}
	if err != nil {
		return err
	}
	return u.server.Send(upload, io.NewSectionReader(file, 0, size), whole)
}

// follow sends what a staged file has gained, without waiting, so that little is left when the run ends.
// The file may only be appended to. After a fault, which shows again then, it is left until it is finished.
func (u *uploader) follow(f *outFile, size int64) {
	const leastGain = 1 << 20
	if size < leastGain {
		return
	}
	local, path := f.path(), u.remotePath(string(f.origin.Target))
	u.mu.Lock()
	defer u.mu.Unlock()
	t := u.growing[path]
	if t == nil {
		t = &transfer{upload: store.Upload{Path: path}}
		u.growing[path] = t
	}
	if t.sending || size-t.offered < leastGain {
		return
	}
	t.sending = u.early.TryGo(func() error {
		err := u.send(&t.upload, local, false)
		u.mu.Lock()
		defer u.mu.Unlock()
		t.offered, t.sending = size, err != nil
		return nil
	})
}

// prepare uploads the staged files out of sight, so that what can fail does so before the checkpoint.
func (u *uploader) prepare(moves []pendingMove) error {
	if u == nil {
		return nil
	}
	_ = u.early.Wait() // they return no error
	return each(moves, parallelSyncs, func(m pendingMove) error {
		local, upload := string(m.From), store.Upload{Path: u.remotePath(string(m.To))}
		if t := u.growing[upload.Path]; t != nil {
			upload = t.upload
		}
		err := u.checkFree(upload.Path, "")
		if err == nil {
			err = u.send(&upload, local, true)
		}
		if errors.Is(err, fs.ErrNotExist) { // servers clear away uploads that take days
			upload = store.Upload{Path: upload.Path}
			err = u.send(&upload, local, true)
		}
		if err != nil {
			return fmt.Errorf("writing %s: %w", shown(upload.Path), err)
		}
		u.mu.Lock()
		defer u.mu.Unlock()
		u.ready[upload.Path] = upload
		return nil
	})
}

// checkFree applies if_exists. Local, if given, is a file that an earlier attempt may have published already.
func (u *uploader) checkFree(path, local string) error {
	if !u.keep {
		return nil
	}
	old, err := examine(u.server, path)
	if err == nil && (local == "" || !u.isCopy(old, local)) {
		return errors.New("it exists; remove it, or set if_exists to replace")
	}
	return store.UnlessMissing(err)
}

// isCopy tells the file that an earlier attempt has published from one that another job has put there.
func (u *uploader) isCopy(there candidate, path string) bool {
	local, err := examine(store.Local, path)
	if err != nil || there.Size != local.Size {
		return false
	}
	theirs, theirErr := there.hashContent(u.server)
	ours, ourErr := local.hashContent(store.Local)
	return theirErr == nil && ourErr == nil && theirs == ours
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
		err := u.publishAll()
		u.spared = err != nil
		return err
	}
	mirror := filepath.Join(stateDir, state.Mirror)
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
	inDoubt, err := u.log.inDoubt()
	if err != nil {
		return err
	}
	if err := each(files, parallelSyncs, func(local string) error { return u.publish(local, inDoubt) }); err != nil {
		return err
	}
	clear(u.ready)
	u.giveUpAll()
	return nil
}

// publish takes a file of the mirror to its place on the server.
func (u *uploader) publish(local string, inDoubt map[string]store.Upload) error {
	path := u.remotePath(local)
	if schemeOf(path) != u.scheme {
		return errStranded(u.mirror, local)
	}
	if err := u.publishOnce(local, path, inDoubt); err != nil {
		return fmt.Errorf("writing %s, which waits in %s until it is uploaded or you move it away: %w", shown(path), local, err)
	}
	if err := os.Remove(local); err != nil {
		return err
	}
	err := store.Sync(filepath.Dir(local))
	u.prune(local)
	return store.UnlessMissing(err)
}

// publishOnce does not write a file again that an earlier run has published, since a reader may have taken it meanwhile.
func (u *uploader) publishOnce(local, path string, inDoubt map[string]store.Upload) error {
	info, err := store.Local.Stat(local)
	if err != nil {
		return err
	}
	version := fmt.Sprintf("%x", xxh3.HashString(fmt.Sprintln(u.account, path, info.Size, info.Modified)))
	if upload, asked := inDoubt[version]; asked {
		if err := u.checkFree(path, local); err != nil {
			return err
		}
		err := store.UnlessMissing(u.server.Publish(upload))
		return u.noteRefusal(upload, err)
	}
	if upload, ready := u.ready[path]; ready {
		if err := u.ask(upload, version); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	upload := store.Upload{Path: path}
	if err := u.checkFree(path, local); err != nil {
		return err
	}
	if err := u.send(&upload, local, true); err != nil {
		return err
	}
	return u.ask(upload, version)
}

// ask has the server publish an upload.
func (u *uploader) ask(upload store.Upload, version string) error {
	if err := u.log.asked(upload, version); err != nil {
		return err
	}
	return u.noteRefusal(upload, u.server.Publish(upload))
}

// noteRefusal ends the doubt about an upload, if the error of publishing it is the server's own answer.
func (u *uploader) noteRefusal(upload store.Upload, err error) error {
	if err != nil && !errors.Is(err, remote.ErrUnanswered) {
		return errors.Join(err, u.log.begun(upload))
	}
	return err
}

// prune removes the empty folders of the mirror that lie above a path.
func (u *uploader) prune(path string) {
	for folder := range store.FoldersAbove(path) {
		if os.Remove(folder) != nil || folder == u.mirror {
			return
		}
	}
}

// giveUpAll takes back the uploads that have not been published, once none is in doubt. It forgets what the
// server will not take back, so that this cannot keep a job from running once its path has been put right.
func (u *uploader) giveUpAll() {
	if err := u.discardAll(); err != nil {
		u.warn("unfinished uploads could not be removed from the server", "error", err)
	}
	_ = os.Remove(u.log.path) // or else it is tried again
}

func (u *uploader) discardAll() error {
	unfinished, err := u.log.unfinished()
	if err != nil {
		return err
	}
	return each(unfinished, parallelSyncs, u.server.Discard)
}

func (u *uploader) close(root string) error {
	if u == nil {
		return nil
	}
	_ = u.early.Wait()                      // they return no error
	if !u.spared && u.discardAll() == nil { // or else the next run does
		u.log.removeUnlessInDoubt()
	}
	u.prune(filepath.Join(root, hole))
	return u.server.Close()
}
