package tests

import (
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/minio/minio-go/v7"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

// fileServer is a real server behind a proxy, with a way to its files that does not go through the product.
type fileServer struct {
	proxy            *componenttest.Proxy
	connection, root string
	// address is the server's own, and connectionAt gives the settings for another proxy.
	address      string
	connectionAt func(t *testing.T, address string) string
	put          func(name, content string)
	remove       func(folder string)
	// files has the content of those below a folder, unfinished ones too.
	files func(folder string) map[string]string
	// home is the local folder behind an SFTP server.
	home string
}

var fileServers = map[string]func(*testing.T) *fileServer{"s3": startS3, "sftp": startSFTP}

func startS3(t *testing.T) *fileServer {
	store := testserver.StartMinIO(t)
	s := &fileServer{proxy: componenttest.NewProxy(t, store.Address), root: "s3://lake", address: store.Address}
	s.connectionAt = func(_ *testing.T, address string) string {
		return fmt.Sprintf(`type: s3, url: "http://%s", username: %s, password: %s`, address, testserver.MinIOKey, testserver.MinIOSecret)
	}
	s.connection = s.connectionAt(t, s.proxy.Addr())
	s.remove = func(folder string) {
		for _, name := range s.names(folder) {
			must.Succeed(t, store.RemoveObject(t.Context(), "lake", name, minio.RemoveObjectOptions{}))
		}
	}
	s.put = func(name, content string) {
		must.Get(store.Client.PutObject(t.Context(), "lake", name, strings.NewReader(content), int64(len(content)), minio.PutObjectOptions{}))
	}
	s.files = func(folder string) map[string]string {
		files := map[string]string{}
		for object := range store.ListObjectsIter(t.Context(), "lake", minio.ListObjectsOptions{Prefix: folder + "/", Recursive: true}) {
			body := must.Get(store.Client.GetObject(t.Context(), "lake", object.Key, minio.GetObjectOptions{}))
			if content, err := io.ReadAll(body); minio.ToErrorResponse(err).Code != minio.NoSuchKey { // it may have been moved meanwhile
				files[object.Key] = string(must.Get(content, err))
			}
		}
		for _, upload := range must.Get(store.ListMultipartUploads(t.Context(), "lake", "", "", "", "", 1000)).Uploads {
			parts, _ := store.ListObjectParts(t.Context(), "lake", upload.Key, upload.UploadID, 0, 1) // it may have ended meanwhile
			if strings.HasPrefix(upload.Key, folder+"/") && len(parts.ObjectParts) > 0 {
				files["unfinished "+upload.Key] = ""
			}
		}
		return files
	}
	return s
}

func startSFTP(t *testing.T) *fileServer {
	server := testserver.StartSSH(t)
	s := &fileServer{proxy: componenttest.NewProxy(t, server.Address), root: "sftp://127.0.0.1/~", home: server.Home}
	s.address = server.Address
	s.connectionAt = func(t *testing.T, address string) string {
		known := newWorkspace(t)
		known.write("known_hosts", strings.Replace("["+address, ":", "]:", 1)+" "+server.HostKey)
		return fmt.Sprintf(`type: sftp, url: "sftp://%s", username: %s, key: %s, known_hosts: %s`,
			address, server.User, server.Key, known.path("known_hosts"))
	}
	s.connection = s.connectionAt(t, s.proxy.Addr())
	s.remove = func(folder string) { must.Succeed(t, os.RemoveAll(filepath.Join(server.Home, folder))) }
	s.put = func(name, content string) {
		path, yesterday := filepath.Join(server.Home, name), time.Now().AddDate(0, 0, -1)
		must.Succeed(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must.Succeed(t, os.WriteFile(filepath.Join(server.Home, ".next"), []byte(content), 0o600))
		must.Succeed(t, os.Chtimes(filepath.Join(server.Home, ".next"), yesterday, yesterday))
		must.Succeed(t, os.Rename(filepath.Join(server.Home, ".next"), path))
	}
	s.files = func(folder string) map[string]string {
		files, home := map[string]string{}, os.DirFS(server.Home)
		_ = fs.WalkDir(home, folder, func(name string, _ fs.DirEntry, _ error) error {
			if content, err := fs.ReadFile(home, name); err == nil {
				files[name] = string(content)
			}
			return nil
		})
		return files
	}
	return s
}

// job writes a job in which @ stands for the server's root.
func (s *fileServer) job(w *workspace, input, output string) string {
	return w.write("job.yaml", strings.ReplaceAll(fmt.Sprintf(`
name: remote
connections: {far: {%s}}
components:
  in: {type: file_input, connection: far, %s}
  out: {type: file_output, from: in, connection: far, %s}`, s.connection, input, output), "@", s.root))
}

func (s *fileServer) names(folder string) []string { return slices.Sorted(maps.Keys(s.files(folder))) }

// rows returns the lines of all files in a folder, in the order of their names, without the header id.
func (s *fileServer) rows(folder string) (rows string) {
	files := s.files(folder)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		rows += strings.TrimPrefix(files[name], "id\n")
	}
	return rows
}

func TestFilesOnServers(t *testing.T) {
	t.Parallel()
	for kind, start := range fileServers {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := start(t)
			t.Run("globs and partitions", s.testGlobsAndPartitions)
			t.Run("lost connections", s.testLostConnections)
			t.Run("failed runs", s.testFailedRuns)
			t.Run("kills", s.testKills)
			t.Run("watch", s.testWatch)
			t.Run("reserved names", s.testReservedNames)
			t.Run("waiting files", s.testWaitingFiles)
			t.Run("pool", s.testPool)
			t.Run("unusable move_to", s.testUnusableMoveTo)
			if kind == "sftp" {
				t.Run("folders and links", s.testFoldersAndLinks)
				t.Run("paused upload", s.testPausedUpload)
			}
		})
	}
}

func (s *fileServer) testGlobsAndPartitions(t *testing.T) {
	w := newWorkspace(t)
	for name, content := range map[string]string{"a.csv": "id\n1\n", "b c+%/d.csv": "id\n2\n3\n", ".hidden/e.csv": "id\n9\n", "f.txt": "x"} {
		s.put("raw/"+name, content)
	}
	w.run(s.job(w, `path: "@/raw/**/*.csv", schema: {id: long}`, `path: "@/lake/odd={{id % 2}}/rows.parquet"`)).expect(0)
	if got := s.names("lake"); !slices.Equal(got, []string{"lake/odd=0/rows.parquet", "lake/odd=1/rows.parquet"}) {
		t.Fatalf("got the files %q", got)
	}
	job := s.job(w, `path: "@/lake/*/*.parquet", metadata: {file: file}, settle: 0s`, `path: "@/back/all.csv", if_exists: fail`)
	w.run(job).expect(0)
	want := strings.ReplaceAll("id,odd,file\n2,0,@0/rows.parquet\n1,1,@1/rows.parquet\n3,1,@1/rows.parquet\n", "@", s.root+"/lake/odd=")
	if got := s.files("back")["back/all.csv"]; got != want {
		t.Errorf("got %q", got)
	}
	w.run(job).expect(1, s.root+"/back/all.csv: it exists")
	w.run(s.job(w, `path: "@/raw", only_new: true, schema: {id: long}`, `path: "@/back/all.csv"`)).expect(2, "cannot be appended to")
	w.run(s.job(w, `path: "raw/a.csv", schema: {id: long}`, `path: "@/back/all.csv"`)).expect(2, "a path has the form")
	w.run(s.job(w, `path: "@/raw/*.csv", schema: {id: long}`, `path: "@/raw/all.csv"`)).expect(2, "would read this output")
	w.run(s.job(w, `path: "@/none/*.csv", schema: {id: long}`, `path: "@/back/all.csv"`)).expect(1, "no file matches "+s.root)
}

func (s *fileServer) testLostConnections(t *testing.T) {
	w, rows := newWorkspace(t), "id\n"+numbered("%d", 400_000)
	s.put("big/in.csv", rows)
	job := s.job(w, `path: "@/big/in.csv", schema: {id: long}`, `path: "@/copy/out.csv"`)
	for _, way := range []componenttest.Direction{componenttest.ToClient, componenttest.ToServer} {
		s.put("copy/out.csv", "old")
		cut := s.proxy.CutAfter(way, 1_500_000)
		w.run(job).expect(0)
		<-cut
		if got := s.files("copy"); len(got) != 1 || got["copy/out.csv"] != rows {
			t.Errorf("got %q, with %d bytes", s.names("copy"), len(got["copy/out.csv"]))
		}
	}
	stalled := s.proxy.StallAfter(componenttest.ToClient, 1_000_000)
	run := w.start(job)
	<-stalled
	s.put("big/in.csv", "id\n"+numbered("1%d", 400_000))
	s.proxy.Cut()
	run.wait().expect(1, "it changed while it was being read")
}

func (s *fileServer) testFailedRuns(t *testing.T) {
	w := newWorkspace(t)
	s.put("mixed/a.csv", "id\n1\n")
	s.put("mixed/b.csv", "id\nnone\n")
	w.run(s.job(w, `path: "@/mixed", move_to: "@/done", schema: {id: long}`, `path: "@/failed/{{part}}.csv"`)).expect(1, s.root+"/mixed/b.csv")
	if got := slices.Concat(s.names("failed"), s.names("done")); len(got) > 0 {
		t.Errorf("the run left %q", got)
	}
}

func (s *fileServer) testKills(t *testing.T) {
	w, want := newWorkspace(t), ""
	job := s.job(w, `path: "@/inbox/*.csv", move_to: "@/archive", schema: {id: long}`, `path: "@/killed/{{part}}.csv"`)
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 12 {
		rows := numbered(fmt.Sprint(round+1)+"%03d", 100)
		want += rows
		s.put(fmt.Sprintf("inbox/%02d.csv", round), "id\n"+rows)
		stalled := s.proxy.StallAfter(componenttest.ToServer, 1000+random.IntN(12_000))
		run := w.start(job)
		select {
		case <-stalled:
		case <-run.done:
		}
		run.signal(syscall.SIGKILL)
		s.proxy.CutAfter(componenttest.ToServer, 1<<40) // in place of a trap that was not reached
		s.proxy.Cut()
	}
	w.run(job).expect(0)
	got := strings.Fields(s.rows("killed"))
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(strings.FieldsSeq(want))) || len(s.names("inbox")) > 0 {
		t.Errorf("got %d rows of 1200, and the files %q", len(got), s.names("inbox"))
	}
	if names := s.names("killed"); slices.ContainsFunc(names, func(name string) bool { return !strings.HasPrefix(name, "killed/2") }) {
		t.Errorf("something unfinished is among %q", names)
	}
}

func (s *fileServer) testWatch(t *testing.T) {
	w := newWorkspace(t)
	job := s.job(w, `path: "@/watched/*.csv", watch: true, poll: 20ms, schema: {id: long}`, `path: "@/rolled/{{part}}.csv", roll: 50ms`)
	run, want := w.start(job), ""
	for id := range 3 {
		want += fmt.Sprintln(id)
		s.put(fmt.Sprintf("watched/%d.csv", id), fmt.Sprintf("id\n%d\n", id))
		must.Await(t, "the rows "+want, func() bool { return s.rows("rolled") == want })
		s.proxy.Cut()
	}
	run.signal(syscall.SIGTERM).expect(0)
}

func (s *fileServer) testReservedNames(t *testing.T) {
	w := newWorkspace(t)
	s.put("names.csv", "name\na\n.jobrun-b\n")
	w.run(s.job(w, `path: "@/names.csv", schema: {name: string}`, `path: "@/named/{{name}}/rows.csv"`)).expect(1, "kept for unfinished files")
}

// A stream's file waits in the state folder when the server will not take it.
func (s *fileServer) testWaitingFiles(t *testing.T) {
	w := newWorkspace(t)
	s.put("waiting/in.csv", "id\n1\n")
	s.put("taken/a.csv", "id\n2\n")
	input := `path: "@/waiting/*.csv", watch: true, poll: 20ms, settle: 0s, stop: {idle: 200ms}, schema: {id: long}`
	w.run(s.job(w, input, `path: "@/taken/a.csv", if_exists: fail`)).expect(1, "it exists", "state folder is new")
	if got := s.rows("taken"); got != "2\n" {
		t.Errorf("another file of the same size was replaced by %q", got)
	}
	job := s.job(w, input, `path: local.csv`)
	w.write("job.yaml", strings.Replace(w.read("job.yaml"), "from: in, connection: far", "from: in", 1))
	w.run(job).expect(1, s.root+"/taken/a.csv has not been uploaded yet")

	w.run("state", job, "--reset").expect(0, "had not been uploaded are kept in")
	kept := must.Get(doublestar.FilepathGlob(filepath.Join(w.dir, "**/unsent/**/a.csv")))
	if len(kept) != 1 || string(must.Get(os.ReadFile(kept[0]))) != "id\n1\n" {
		t.Errorf("the reset has kept %q", kept)
	}
}

func (s *fileServer) testFoldersAndLinks(t *testing.T) {
	w := newWorkspace(t)
	s.put("tree/2026/a.csv", "id\n1\n")
	must.Succeed(t, os.Symlink(".", filepath.Join(s.home, "tree/again")))
	w.run(s.job(w, `path: "@/tree/**/*.csv", schema: {id: long}`, `path: "@/flat/a.csv"`)).expect(1, "leads in a circle")
	input := `path: "@/tree/{2025,2026}/**/*.csv", schema: {id: long}`
	w.run(s.job(w, input, `path: "@/tree", format: csv`)).expect(1, "it is a folder")
	w.run(s.job(w, input, `path: "@/flat/a.csv"`)).expect(0)
	if got := s.rows("flat"); got != "1\n" {
		t.Errorf("got %q", got)
	}
}

func (s *fileServer) testPausedUpload(t *testing.T) {
	w, file := newWorkspace(t), must.Get(os.Create(filepath.Join(s.home, "paused.csv")))
	defer file.Close()
	must.Get(file.WriteString("id\n1\n"))
	before := s.proxy.Accepted()
	run := w.start(s.job(w, `path: "@/paused.csv", schema: {id: long}`, `path: "@/whole/a.csv"`))
	must.Await(t, "the login", func() bool { return s.proxy.Accepted() > before })
	select {
	case <-run.done:
	case <-time.After(time.Second): // the sender's pause
	}
	must.Get(file.WriteString("2\n"))
	run.wait().expect(0)
	expectText(t, s.rows("whole"), "1\n2\n")
}

func (s *fileServer) testPool(t *testing.T) {
	w, want := newWorkspace(t), numbered("%d", 300_000)
	s.put("pooled/a.csv", "id\n"+want)
	for id := range 20 {
		want += fmt.Sprintln(id)
		s.put(fmt.Sprintf("pooled/b%02d.csv", id), fmt.Sprintf("id\n%d\n", id))
	}
	narrow, before := *s, s.proxy.Accepted()
	narrow.connection += ", pool: {max_total: 1}"
	w.run(narrow.job(w, `path: "@/pooled", only_new: true, schema: {id: long}`, `path: "@/narrow/{{part}}.csv"`), "--report", "r.json").expect(0)
	pool := w.report("r.json").Connections["far"]
	if accepted := s.proxy.Accepted() - before; s.rows("narrow") != want || accepted != 1 || pool.Opened != 1 {
		t.Errorf("got %d bytes over %d connections, and %+v", len(s.rows("narrow")), accepted, pool)
	}
}

func (s *fileServer) testUnusableMoveTo(t *testing.T) {
	w, moveTo := newWorkspace(t), "@/stuck/a.csv/done"
	if s.home == "" {
		moveTo = "s3://no-such-bucket/done"
	}
	s.put("stuck/a.csv", "id\n1\n")
	w.run(s.job(w, `path: "@/stuck/*.csv", schema: {id: long}, move_to: "`+moveTo+`"`, `path: "@/unmoved/{{part}}.csv"`)).
		expect(1, "move_to needs to move files")
	if got := s.names("unmoved"); len(got) > 0 {
		t.Errorf("the run published %q", got)
	}
}

func TestMoveToOnS3KeepsTheContentType(t *testing.T) {
	t.Parallel()
	store, w := testserver.StartMinIO(t), newWorkspace(t)
	must.Get(store.Client.PutObject(t.Context(), "lake", "in/a.csv", strings.NewReader("id\n1\n"), 5, minio.PutObjectOptions{ContentType: "text/csv"}))
	s := &fileServer{root: "s3://lake"}
	s.connection = fmt.Sprintf(`type: s3, url: "http://%s", username: %s, password: %s`, store.Address, testserver.MinIOKey, testserver.MinIOSecret)
	w.run(s.job(w, `path: "@/in", move_to: "@/done", schema: {id: long}`, `path: "@/out/{{part}}.csv"`)).expect(0)
	if got := must.Get(store.StatObject(t.Context(), "lake", "done/a.csv", minio.StatObjectOptions{})).ContentType; got != "text/csv" {
		t.Errorf("got %s", got)
	}
}

func TestAnSFTPServerWithAnotherKeyIsRefused(t *testing.T) {
	t.Parallel()
	server, w := testserver.StartSSH(t), newWorkspace(t)
	s := &fileServer{root: "sftp://127.0.0.1/~"}
	s.connection = fmt.Sprintf(`type: sftp, url: "sftp://%s", username: %s, key: %s`, server.Address, server.User, server.Key)
	job := s.job(w, `path: "@/a.csv", schema: {id: long}`, `path: "@/b.csv"`)
	w.env = append(w.env, "HOME="+w.dir)
	w.write(".ssh/known_hosts", "elsewhere "+server.HostKey)
	w.run(job).expect(1, "has no key for", "ssh-keyscan")
	w.write(".ssh/known_hosts", strings.Replace("["+server.Address, ":", "]:", 1)+" "+string(must.Get(os.ReadFile(server.Key+".pub"))))
	w.run(job).expect(1, "is not the one in")
}

func TestS3TakesCredentialsFromTheEnvironmentButFromARoleOnlyIfAsked(t *testing.T) {
	t.Parallel()
	store := testserver.StartMinIO(t)
	var asked sync.Map
	role := serve(t, func(w http.ResponseWriter, r *http.Request) {
		asked.Store(r.URL.Path, true)
		if strings.HasSuffix(r.URL.Path, "/etl") {
			fmt.Fprintf(w, `{"Code":"Success","AccessKeyId":%q,"SecretAccessKey":%q,"Expiration":"2100-01-01T00:00:00Z"}`,
				testserver.MinIOKey, testserver.MinIOSecret)
		} else {
			fmt.Fprint(w, "etl")
		}
	})
	write := func(settings string, env ...string) result {
		w := newWorkspace(t)
		w.write(".aws/credentials", "[etl]\naws_access_key_id="+testserver.MinIOKey+"\naws_secret_access_key="+testserver.MinIOSecret)
		w.env = append(env, "HOME="+w.dir, "AWS_ENDPOINT_URL=http://"+store.Address, "AWS_EC2_METADATA_SERVICE_ENDPOINT="+role)
		return w.run(w.write("job.yaml", fmt.Sprintf(`
components:
  in: {type: generate, rows: 1, columns: {id: n}}
  out: {type: file_output, from: in, connection: {type: s3%s}, path: "s3://lake/a.csv"}`, settings)))
	}
	write("", "AWS_ACCESS_KEY_ID="+testserver.MinIOKey, "AWS_SECRET_ACCESS_KEY="+testserver.MinIOSecret).expect(0)
	write("", "AWS_PROFILE=etl").expect(0)
	write(", profile: etl").expect(0)
	write("").expect(1, "AccessDenied")
	for path := range asked.Range {
		t.Errorf("%s was asked for", path)
	}
	write(", instance_role: true").expect(0)
}

func TestParquetOnS3IsReadByRanges(t *testing.T) {
	t.Parallel()
	store, w := testserver.StartMinIO(t), newWorkspace(t)
	var mu sync.Mutex
	var sent int64
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: store.Address})
	proxy.ModifyResponse = func(answer *http.Response) error {
		mu.Lock()
		defer mu.Unlock()
		if answer.StatusCode == http.StatusPartialContent {
			sent += answer.ContentLength
		}
		return nil
	}
	connection := fmt.Sprintf(`connections: {far: {type: s3, url: %q, username: %s, password: %s}}`,
		serve(t, proxy.ServeHTTP), testserver.MinIOKey, testserver.MinIOSecret)
	w.run(w.write("write.yaml", connection+`
components:
  in: {type: generate, rows: 300000, columns: {id: n, kind: n % 2, token: uuid()}}
  out: {type: file_output, from: in, connection: far, path: "s3://lake/a.parquet"}`)).expect(0)
	w.run(w.write("read.yaml", connection+`
components:
  in: {type: file_input, connection: far, path: "s3://lake/a.parquet"}
  sum: {type: aggregate, from: in, columns: {odd: sum(kind)}}
  out: {type: file_output, from: sum, path: out.csv}`)).expect(0)
	size := must.Get(store.StatObject(t.Context(), "lake", "a.parquet", minio.StatObjectOptions{})).Size
	mu.Lock()
	defer mu.Unlock()
	if got := w.read("out.csv"); got != "odd\n150000\n" || sent == 0 || sent > size/10 {
		t.Errorf("got %q by asking for %d bytes of %d", got, sent, size)
	}
}

func TestAnS3UploadIsNotRepeatedWhenTheAnswerToItsCompletionIsLost(t *testing.T) {
	t.Parallel()
	store, w := testserver.StartMinIO(t), newWorkspace(t)
	var completions atomic.Int64
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: store.Address})
	proxy.ModifyResponse = func(answer *http.Response) error {
		asked := answer.Request
		if asked.Method == http.MethodPost && asked.URL.Query().Has("uploadId") && answer.StatusCode == http.StatusOK && completions.Add(1) == 1 {
			answer.StatusCode = http.StatusBadGateway
		}
		return nil
	}
	w.run(w.write("job.yaml", fmt.Sprintf(`
components:
  in: {type: generate, rows: 1, columns: {id: n}}
  out: {type: file_output, from: in, path: "s3://lake/a.csv", if_exists: fail, connection: {type: s3, url: %q, username: %s, password: %s}}`,
		serve(t, proxy.ServeHTTP), testserver.MinIOKey, testserver.MinIOSecret))).expect(0)
	if completions.Load() != 1 {
		t.Errorf("the object was written %d times", completions.Load())
	}
}
