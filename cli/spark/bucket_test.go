package spark

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

func TestARunNeedsNoSharedFolderWithABucket(t *testing.T) {
	store := testserver.StartMinIO(t)
	var ids strings.Builder
	for id := range 150_000 {
		fmt.Fprintln(&ids, id)
	}
	input := "id\n" + ids.String()
	must.Get(store.Client.PutObject(t.Context(), "lake", "in.csv", strings.NewReader(input), int64(len(input)), minio.PutObjectOptions{}))
	// contents has unfinished uploads too.
	contents := func(prefix string) (all []string) {
		for object := range store.ListObjectsIter(t.Context(), "lake", minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
			body := must.Get(store.Client.GetObject(t.Context(), "lake", object.Key, minio.GetObjectOptions{}))
			all = append(all, string(must.Get(io.ReadAll(body))))
			body.Close()
		}
		for _, upload := range must.Get(store.ListMultipartUploads(t.Context(), "lake", "", "", "", "", 1000)).Uploads {
			if strings.HasPrefix(upload.Key, prefix) {
				all = append(all, "unfinished "+upload.Key)
			}
		}
		return all
	}
	newJob := func(rest string) *bed {
		b := newBed(t, map[string]string{"job.yaml": fmt.Sprintf(`
connections: {lake: {type: s3, url: "http://%s", username: %s, password: %s}}
components:
  in: {type: file_input, connection: lake, path: "s3://lake/in.csv", schema: {id: long}}
  %s`, store.Address, testserver.MinIOKey, testserver.MinIOSecret, rest)})
		b.staging, b.repeat, b.taskSize = "s3://lake/staging", true, 300<<10
		return b
	}
	t.Run("tables and shuffles", func(*testing.T) {
		newJob(`names: {type: generate, rows: 7, columns: {k: n, name: "concat('k', n)"}}
  keyed: {type: map, from: in, add: {k: id % 7}}
  named: {type: lookup, from: keyed, with: names, keys: [k], columns: [name]}
  totals: {type: aggregate, from: named, group_by: [name], columns: {sum: sum(id)}}
  out: {type: file_output, from: totals, path: out/totals.csv}`).agree()
	})
	t.Run("tasks upload", func(t *testing.T) {
		b := newJob(`out: {type: file_output, from: in, connection: lake, path: "s3://lake/parts/{{part}}.csv"}`)
		thenFail := func(ctx context.Context, run *components.Run, app Application) error {
			err := b.run(ctx, run, app)
			if staged := strings.Join(contents("staging/"), ""); strings.Contains(staged, testserver.MinIOSecret) || len(staged) > 100_000 {
				t.Errorf("the bucket has the job's secret or its rows, in %d bytes", len(staged))
			}
			return errors.Join(err, errors.New("Spark has failed"))
		}
		failed := b.finish(Load(b.path("job.yaml"), b.options(), Settings{Staging: b.staging, TaskSize: b.taskSize, Scheduler: thenFail}))
		if left := contents("parts/"); failed.failure() != "Spark has failed" || len(left) > 0 {
			t.Fatalf("the run ended with %q, and left %.80q", failed.failure(), left)
		}
		got, files := b.onSpark(), contents("parts/")
		rows := strings.ReplaceAll(strings.Join(files, ""), "id\n", "")
		if got.Error != nil || got.Components["out"].RowsIn != 150_000 || len(files) < 2 || rows != ids.String() {
			t.Errorf("the run ended with %q and %+v, and left %.40q", got.failure(), got.Components["out"], files)
		}
	})
	t.Run("a task's fault", func(t *testing.T) {
		got := newJob(`bad: {type: map, from: in, add: {x: "cast(concat(id, 'x') as int)"}}
  out: {type: file_output, from: bad, path: out/a.csv}`).onSpark()
		if !strings.Contains(got.failure(), "s3://lake/in.csv:2") {
			t.Errorf("the run ended with %q", got.failure())
		}
	})
	if left := contents("staging/"); len(left) > 0 {
		t.Errorf("the runs left %.80q", left)
	}
}
