package tests

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

// sparkPatience bounds a Spark application, which starts three JVMs.
const sparkPatience = 10 * time.Minute

// useSpark sets the workspace up for a cluster of two workers on loopback, whose files
// and logs go to the folder spark. It returns the arguments for spark-submit.
func (w *workspace) useSpark() []string {
	w.t.Helper()
	bin := filepath.Dir(testserver.Require(w.t, "spark-submit", "pyspark, from conda-forge"))
	python := filepath.Join(bin, "python")
	found, err := exec.Command(python, "-c", "import pyspark; print(pyspark.__path__[0])").Output()
	if err != nil {
		w.t.Fatalf("finding pyspark beside spark-submit: %v", err)
	}
	// Workers write under Spark's home, so this one is made of links.
	w.write("spark/conf/spark-defaults.conf", `
spark.driver.host 127.0.0.1
spark.ui.enabled false
spark.eventLog.enabled true
spark.eventLog.compress false
spark.eventLog.dir `+w.path("spark")+`
spark.executor.memory 512m
spark.locality.wait 0
spark.sql.shuffle.partitions 2
`)
	for _, name := range []string{"bin", "jars", "python"} {
		if err := os.Symlink(filepath.Join(strings.TrimSpace(string(found)), name), w.path("spark/"+name)); err != nil {
			w.t.Fatal(err)
		}
	}
	w.write("spark/tmp/.keep", "")
	w.env = append(w.env, "PATH="+os.Getenv("PATH"), "HOME="+w.dir, "SPARK_HOME="+w.path("spark"), "PYSPARK_PYTHON="+python,
		"SPARK_LOCAL_IP=127.0.0.1", "SPARK_LOCAL_HOSTNAME=localhost", "SPARK_SCALA_VERSION=2.13",
		// These JVMs live for seconds, so compiling well costs more than it gives.
		"JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.io.tmpdir="+w.path("spark/tmp"))
	return []string{"--master", "local-cluster[2,1,512]"}
}

func (p *process) waitForSpark() result {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(sparkPatience):
		_ = p.cmd.Process.Signal(syscall.SIGTERM) // which ends Spark too
	}
	return p.wait()
}

// refuteInSparkFiles looks for a secret in the logs of Spark's driver and workers, which
// hold their command lines, and in the event log, from which its UI is drawn.
func (w *workspace) refuteInSparkFiles(secret string) {
	w.t.Helper()
	var all strings.Builder
	for _, dir := range []string{"spark", ".state"} {
		_ = filepath.WalkDir(w.path(dir), func(path string, entry fs.DirEntry, err error) error { // a test may have no state
			if err != nil || !entry.Type().IsRegular() || strings.HasPrefix(entry.Name(), "jobrun") && filepath.Ext(path) == "" {
				return nil
			}
			content := must.Get(os.ReadFile(path))
			if all.Write(content); strings.Contains(string(content), secret) {
				w.t.Errorf("the password is in %s", path)
			}
			return nil
		})
	}
	for _, sign := range []string{"SparkListenerEnvironmentUpdate", "Spark Executor Command"} {
		if !strings.Contains(all.String(), sign) {
			w.t.Errorf("no file that was searched has %q", sign)
		}
	}
}

// sameCounts compares two reports.
func (w *workspace) sameCounts(local, spark string) {
	w.t.Helper()
	counts := func(file string) (lines []string) {
		for name, c := range w.report(file).Components {
			lines = append(lines, fmt.Sprint(name, c.RowsIn, c.RowsOut, c.Rejected))
		}
		return slices.Sorted(slices.Values(lines))
	}
	rt.Equal(w.t, counts(spark), counts(local))
}

func TestTheNightlyJobGivesTheSameOnSpark(t *testing.T) {
	w := newWorkspace(t)
	cluster, server := w.useSpark(), testserver.StartPostgres(t, nil)
	const canary = "canary-7c1f"
	server.Query(t, "CREATE ROLE nightly SUPERUSER LOGIN PASSWORD '"+canary+"'")
	address := must.Get(url.Parse(server.URL))
	address.User = url.UserPassword("nightly", canary)
	w.copyJobs()
	results := func() []string {
		defer os.RemoveAll(w.path("jobs/out"))
		defer server.Query(t, "DROP TABLE daily_totals")
		return append(server.Query(t, "SELECT * FROM daily_totals ORDER BY day, customer_id"), w.read("jobs/out/nightly/rejects.csv"),
			w.read("jobs/out/nightly/country=DE/totals.parquet"), w.read("jobs/out/nightly/country=GB/totals.parquet"))
	}
	w.run("jobs/nightly.yaml", "--set", "database="+address.String(), "--report", "local.json").expect(0)
	want := results()

	args := []string{"spark", "jobs/nightly.yaml", "--set", "database=" + address.String(), "--report", "spark.json", "--task-size", "1KiB", "--"}
	if ran := w.start(append(args, cluster...)...).waitForSpark().expect(0); ran.stderr+ran.stdout != "" {
		t.Errorf("a clean run printed %s%s", ran.stdout, ran.stderr)
	}
	rt.Equal(t, results(), want)
	w.sameCounts("local.json", "spark.json")
	w.refuteInSparkFiles(canary)
}

// In local-cluster mode the workers are threads of Spark's driver. What can be killed is a worker's
// executor, which has its tasks and its shuffled rows.
func TestAKeyedJobOutlivesASparkWorker(t *testing.T) {
	w := newWorkspace(t)
	cluster := w.useSpark()
	w.write("make.yaml", `components:
  made: {type: generate, rows: 90000, columns: {id: n, account: "cast(rand() * 20000 as int)", qty: "cast(rand() * 100 as int)"}}
  out: {type: file_output, from: made, path: orders.jsonl}`)
	w.write("job.yaml", `params: {out: null}
components:
  orders: {type: file_input, path: orders.jsonl, schema: {id: long, account: int, qty: int}}
  once: {type: dedupe, from: orders, keys: [account, qty]}
  more: {type: generate, rows: 100, columns: {id: n, account: "cast(n as int)", qty: 1}}
  totals: {type: aggregate, from: [once, more], group_by: [account], columns: {qty: sum(qty), first: first(id), last: last(id)}}
  sorted: {type: sort, from: totals, by: [qty desc]}
  out: {type: file_output, from: sorted, path: "${out}/totals.csv"}
  again: {type: file_output, from: once.duplicate, path: "${out}/again.csv"}`)
	w.run("make.yaml").expect(0)
	w.run("job.yaml", "--set", "out=local", "--report", "local.json").expect(0)

	run := w.start(append([]string{"spark", "job.yaml", "--set", "out=remote", "--report", "spark.json", "--task-size", "1MiB", "--partitions", "4", "--"}, cluster...)...)
	second := w.path(".jobrun-spark-*/*/done-6") // a task after the first shuffle, whose input is on the executors
	for deadline := time.Now().Add(sparkPatience); len(must.Get(filepath.Glob(second))) == 0; time.Sleep(time.Millisecond) {
		select {
		case <-run.done:
			t.Fatalf("the run ended too soon: %s", run.stderr.String())
		default:
		}
		if time.Now().After(deadline) {
			t.Fatalf("no shuffle happened: %s", run.signal(syscall.SIGTERM).stderr)
		}
	}
	killBusyExecutor(t, run.cmd.Process.Pid)
	run.waitForSpark().expect(0)

	if log := must.Get(filepath.Glob(w.path(".state/jobrun/*/*/*/spark.log"))); !strings.Contains(string(must.Get(os.ReadFile(log[0]))), "Lost executor") {
		t.Error("Spark did not miss the executor")
	}
	for _, name := range []string{"totals.csv", "again.csv"} {
		if len(w.lines("local/"+name)) < 1000 || w.read("remote/"+name) != w.read("local/"+name) {
			t.Errorf("%s has %d lines on Spark, which differ from the %d of a local run", name, len(w.lines("remote/"+name)), len(w.lines("local/"+name)))
		}
	}
	w.sameCounts("local.json", "spark.json")
}

// killBusyExecutor kills an executor that has run tasks, among the descendants of a process.
func killBusyExecutor(t *testing.T, pid int) {
	t.Helper()
	children := func(pid int) (all []int) {
		for _, list := range must.Get(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))) {
			text, _ := os.ReadFile(list) // the thread may have ended
			for child := range strings.FieldsSeq(string(text)) {
				all = append(all, 0)
				_, _ = fmt.Sscan(child, &all[len(all)-1])
			}
		}
		return all
	}
	for queue := children(pid); len(queue) > 0; queue = append(queue[1:], children(queue[0])...) {
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", queue[0])) // it may have ended
		if strings.Contains(string(command), "CoarseGrainedExecutorBackend") && len(children(queue[0])) > 0 {
			if err := syscall.Kill(queue[0], syscall.SIGKILL); err != nil {
				t.Fatal(err)
			}
			return
		}
	}
	t.Fatal("no executor is at work")
}

const sparkProgram = `
import sys
from pyspark.sql import SparkSession
from jobrun_spark import Job

spark = SparkSession.builder.getOrCreate()
job = Job("job.yaml", {"url": sys.argv[2]}, jobrun=sys.argv[1])
columns = "id long, ts timestamp, price decimal(10,2), trader struct<desk: string>, tags array<string>"
priced = job.transform(spark.read.schema(columns).json("in/0.jsonl"), "priced")
print("step", priced.where("id = 3").toJSON().first())

stream = spark.readStream.schema(columns).option("maxFilesPerTrigger", 2).json("in")
query = stream.writeStream.foreachBatch(job.write).option("checkpointLocation", "checkpoint").start()
query.processAllAvailable()
print("batches", query.lastProgress["batchId"] + 1, flush=True)
try:
    query.awaitTermination()
except Exception as error:
    print("failed", "JobError: send: " in str(error))
`

func TestStructuredStreamingKeepsItsConnectionsToActiveMQ(t *testing.T) {
	w := newWorkspace(t)
	cluster, mq := w.useSpark(), testserver.StartActiveMQ(t, testserver.ActiveMQOptions{})
	address, connections := countConnections(t, mq.Addr)
	w.write("jobrun_spark.py", w.run("spark", "--module").expect(0).stdout)
	w.write("program.py", sparkProgram)
	w.write("job.yaml", `params: {url: null}
retry_for: 0s
components:
  orders:
    type: file_input
    path: in
    format: json
    schema: {id: long, ts: timestamp, price: "decimal(10,2)", trader: {desk: string}, tags: list<string>}
  priced: {type: map, from: orders, add: {twice: price * 2}}
  ids: {type: map, from: priced, columns: {id: id}}
  send:
    type: jms_output
    from: ids
    queue: spark
    connection: {type: jms, url: "${url}", username: app, password: "${env:JMS_PASSWORD}", pool: {max_total: 1}}`)
	const files, rowsEach = 10, 50
	var want []string
	for file := range files {
		var rows strings.Builder
		for id := file * rowsEach; id < (file+1)*rowsEach; id++ {
			fmt.Fprintf(&rows, `{"id":%d,"ts":"2026-01-05T09:00:00.123Z","price":1.25,"trader":{"desk":"fx"},"tags":["a"]}`+"\n", id)
			want = append(want, fmt.Sprintf(`{"id":%d}`, id))
		}
		w.write(fmt.Sprintf("in/%d.jsonl", file), rows.String())
	}

	program := exec.Command(w.path("spark/bin/spark-submit"), append(cluster, "--conf", "spark.sql.session.timeZone=UTC",
		"--conf", "spark.task.maxFailures=1", "program.py", binary, "stomp://"+address)...)
	program.Dir, program.Env = w.dir, append(w.env, "JMS_PASSWORD="+testserver.ActiveMQPassword)
	program.Stderr, program.SysProcAttr = must.Get(os.Create(w.path("spark/driver.log"))), &syscall.SysProcAttr{Setpgid: true}
	printed := bufio.NewScanner(must.Get(program.StdoutPipe()))
	if err := program.Start(); err != nil {
		t.Fatal(err)
	}
	kill := func() { _ = syscall.Kill(-program.Process.Pid, syscall.SIGKILL) }
	defer time.AfterFunc(sparkPatience, kill).Stop()
	defer func() { kill(); _ = program.Wait() }()
	expect := func(line string) {
		t.Helper()
		var others []string
		for printed.Scan() && printed.Text() != line {
			others = append(others, printed.Text())
		}
		if printed.Text() != line {
			t.Fatalf("the program did not print %s, but:\n%s\n%s", line, strings.Join(others, "\n"), w.read("spark/driver.log"))
		}
	}
	expect(`step {"id":3,"ts":"2026-01-05T09:00:00.123Z","price":1.25,"trader":{"desk":"fx"},"tags":["a"],"twice":2.50}`)
	expect("batches 5")
	rt.Equal(t, slices.Sorted(slices.Values(mq.Client().Drain(t, "spark"))), slices.Sorted(slices.Values(want)))
	if opened := connections.Load(); opened > 2 {
		t.Errorf("two workers opened %d connections for %d tasks", opened, files)
	}

	mq.Kill()
	w.write("last.jsonl", `{"id":1}`)
	if err := os.Rename(w.path("last.jsonl"), w.path("in/last.jsonl")); err != nil {
		t.Fatal(err)
	}
	expect("failed True")
	if w.read("checkpoint/offsets/5") == "" || w.read("checkpoint/commits/5") != "" {
		t.Error("a micro-batch was committed without its broker")
	}
	for printed.Scan() { // until Spark has closed its logs
	}
	w.refuteInSparkFiles("s3cret")
}

// countConnections passes connections on to a server, and counts them.
func countConnections(t *testing.T, server string) (address string, count *atomic.Int32) {
	listener, count := must.Get(net.Listen("tcp", "127.0.0.1:0")), new(atomic.Int32)
	t.Cleanup(func() { listener.Close() })
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		to.Close()
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			count.Add(1)
			if broker, err := net.Dial("tcp", server); err != nil {
				client.Close()
			} else {
				go pass(broker, client)
				go pass(client, broker)
			}
		}
	}()
	return listener.Addr().String(), count
}

func TestSparkIsStoppedAndReportedOnLikeALocalRun(t *testing.T) {
	w := newWorkspace(t)
	w.write("in.csv", "id\n1\n")
	w.write("job.yaml", `components:
  in: {type: file_input, path: in.csv, schema: {id: int}}
  out: {type: file_output, from: in, path: out.csv}`)
	w.write("stdin.yaml", strings.Replace(w.read("job.yaml"), "path: in.csv", `path: "-", format: csv`, 1))
	w.run("spark", "job.yaml").expect(2, "spark-submit", "install Spark")
	w.run("spark", "stdin.yaml", "--report", "refused.json").expect(2, "in cannot run on Spark", "standard input")

	// A script takes the place of spark-submit.
	script := w.write("bin/spark-submit", "#!/bin/sh\necho \"Error: no master at $4\"\n[ \"$4\" = slow ] || exit 7\n: >started\nexec sleep 120\n")
	if err := os.Chmod(script, 0o755); err != nil {
		t.Fatal(err)
	}
	w.env = []string{"SPARK_HOME=" + w.dir, "PATH=" + os.Getenv("PATH")}
	w.run("spark", "job.yaml", "--", "--master", "nowhere").expect(1, "exit status 7", "no master at nowhere", "spark.log")
	slow := w.start("spark", "job.yaml", "--report", "stopped.json", "--", "--master", "slow")
	must.Await(t, "spark-submit", func() bool { return len(must.Get(filepath.Glob(w.path("started")))) > 0 })
	w.run("job.yaml").expect(75)
	slow.signal(syscall.SIGTERM).expect(143)

	rt.Equal(t, []string{w.report("refused.json").Status, w.report("stopped.json").Status}, []string{"invalid", "interrupted"})
	if left := must.Get(filepath.Glob(w.path(".jobrun*"))); len(left) > 0 || w.read("out.csv") != "" {
		t.Errorf("the runs left %v and %q", left, w.read("out.csv"))
	}
	if history := w.run("history", "job.yaml").expect(0).stdout; !strings.Contains(history, "failed") || !strings.Contains(history, "interrupted") {
		t.Errorf("the history is\n%s", history)
	}
}
