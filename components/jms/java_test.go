package jms_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

const (
	classicFactory = "org.apache.activemq.ActiveMQConnectionFactory"
	artemisFactory = "org.apache.activemq.artemis.jms.client.ActiveMQConnectionFactory"
)

// javaPeer gives a command to testdata/Peer.java, and returns the lines that it prints.
type javaPeer func(t *testing.T, words ...string) []string

// startJava runs a broker's own client, whose JMS classes are in the package javax or jakarta.
func startJava(t *testing.T, classPath, jmsPackage, factory, url string) javaPeer {
	t.Helper()
	testserver.Require(t, "javac", "Debian's default-jdk-headless package")
	source := filepath.Join(t.TempDir(), "Peer.java")
	text := bytes.ReplaceAll(must.Get(os.ReadFile("testdata/Peer.java")), []byte("javax"), []byte(jmsPackage))
	must.Succeed(t, os.WriteFile(source, text, 0o600))
	command := exec.Command("java", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", //nolint:noctx // it ends with its input
		"-Dorg.apache.activemq.SERIALIZABLE_PACKAGES=java.lang", "-cp", classPath, source, factory, url)
	command.Stderr = t.Output()
	commands, answers := must.Get(command.StdinPipe()), bufio.NewScanner(must.Get(command.StdoutPipe()))
	answers.Buffer(nil, 1<<20)
	must.Succeed(t, command.Start())
	t.Cleanup(func() {
		_ = commands.Close()
		must.Succeed(t, command.Wait())
	})
	return func(t *testing.T, words ...string) (lines []string) {
		t.Helper()
		must.Get(io.WriteString(commands, strings.Join(words, "\t")+"\n"))
		for answers.Scan() {
			if answers.Text() == "." {
				return lines
			}
			lines = append(lines, answers.Text())
		}
		t.Fatal("the Java program has failed")
		return nil
	}
}

func TestJavaOnActiveMQ5(t *testing.T) {
	mq := broker(t)
	java := startJava(t, mq.ClassPath, "javax", classicFactory, mq.OpenWireURL)
	t.Run("a raw copy over STOMP", func(t *testing.T) { rawCopyOverSTOMP(t, mq, java) })
	talksToJava(t, mq, java)
}

func TestActiveMQ6(t *testing.T) {
	mq := testserver.StartActiveMQ(t, testserver.ActiveMQOptions{Version6: true})
	java := startJava(t, mq.ClassPath, "jakarta", classicFactory, mq.OpenWireURL)
	t.Run("text with a NUL stays in the queue, which STOMP cannot read", func(t *testing.T) {
		f := newFolder(t, mq.URL)
		java(t, "send", f.queue())
		r := f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", mode: raw}`, toFile)
		r.fails("holds a NUL")
		if rows := r.report.Components["in"].RowsOut; rows > 0 {
			t.Fatalf("a part of the text gave %d rows", rows)
		}
		containEach(t, java(t, "read", f.queue(), "1"), `\u0000 end`)
	})
	talksToJava(t, mq, java)
	t.Run("transfers", func(t *testing.T) { transfersExactlyOnce(t, openWirePort(mq)) })
	for _, at := range []port{stompPort(mq.Client()), openWirePort(mq)} {
		t.Run(at.scheme, func(t *testing.T) {
			t.Parallel()
			t.Run("output", func(t *testing.T) { componenttest.TestSink(t, outputContract(at)) })
			t.Run("queue", func(t *testing.T) { componenttest.TestSource(t, inputContract(at, "queue", false)) })
			t.Run("a list of queues", func(t *testing.T) { readsAListOfQueues(t, at) })
		})
	}
}

func talksToJava(t *testing.T, mq *testserver.ActiveMQ, java javaPeer) {
	t.Run("Java reads what STOMP sends", func(t *testing.T) { javaReadsWhatWeSend(t, mq.URL, java) })
	t.Run("replies over STOMP", func(t *testing.T) { answersJava(t, mq.URL, java) })
	talksOpenWireToJava(t, mq.OpenWireURL, java)
	java(t, "compress")
	t.Run("compressed", func(t *testing.T) { rawCopyKeepsEverything(t, mq.OpenWireURL+"?jms.useCompression=true", java) })
}

func talksOpenWireToJava(t *testing.T, url string, java javaPeer) {
	t.Run("Java reads what OpenWire sends", func(t *testing.T) { javaReadsWhatWeSend(t, url, java) })
	t.Run("maps and typed properties", func(t *testing.T) { javaReadsMapsAndTypedProperties(t, url, java) })
	t.Run("a raw copy", func(t *testing.T) { rawCopyKeepsEverything(t, url, java) })
	t.Run("every kind is read", func(t *testing.T) { readsEveryKind(t, url, java) })
	t.Run("replies", func(t *testing.T) { answersJava(t, url, java) })
}

func javaReadsMapsAndTypedProperties(t *testing.T, url string, java javaPeer) {
	f := newFolder(t, url)
	long := strings.Repeat("é", 20_000)
	f.write("in.jsonl", `{"qty":9}`, `{"qty":100,"id":-9007199254740993,"name":"😀 \u0000","x":0.1,"f":0.1,"ok":true,"blob":"AQD/",`+
		`"price":"1.50","at":"2024-01-02T03:04:05.000006Z","long":"`+long+`"}`)
	const columns = "{qty: int, id: long, name: string, x: double, f: float, ok: boolean, blob: bytes, price: 'decimal(5,2)', at: timestamp, long: string}"
	f.start("", `rows: {type: file_input, path: in.jsonl, schema: `+columns+`}`,
		`out: {type: jms_output, from: rows, connection: mq, queue: "${q}", body: map, properties: {qty: qty, twice: x * 2, ok: ok, name: name}}`,
		`own: {type: jms_output, from: rows, connection: mq, queue: "${q}.own", body: map}`).succeeds()
	equalJSON(t, java(t, "read", f.queue(), "1", "qty > 50"), `{"map":{"qty":"Integer 100","id":"Long -9007199254740993","name":"😀 \u0000",
	  "x":"Double 0.1","f":"Float 0.1","ok":"Boolean true","blob":"AQD/","price":"1.50","at":"2024-01-02T03:04:05.000006Z","long":"`+long+`"},
	  "qty":"Integer 100","twice":"Double 0.2","ok":"Boolean true","name":"😀 \u0000","persistent":true,"priority":4}`)

	f.start("", `in: {type: jms_input, connection: mq, queue: "${q}.own", schema: `+columns+`, stop: {rows: 2}}`, toFile,
		`rows: {type: file_input, path: in.jsonl, schema: `+columns+`}`, `want: {type: file_output, from: rows, path: want.jsonl}`).succeeds()
	equal(t, f.lines("out.jsonl"), f.lines("want.jsonl"))
}

func rawCopyKeepsEverything(t *testing.T, url string, java javaPeer) {
	f := newFolder(t, url)
	java(t, "kinds", f.queue())
	want := java(t, "read", f.queue(), "6")
	containEach(t, want, `"text":"caf\u00e9 \ud83d\ude00`, `"JMSXGroupID":"g"`, `"stream":"Integer 2`, `"an object"`, `"Integer 9"`, `"AQD/"`)
	java(t, "kinds", f.queue())
	f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", mode: raw, stop: {rows: 6}}`,
		`out: {type: jms_output, from: in, connection: mq, queue: "${q}.copy", mode: raw}`,
		`again: {type: jms_output, from: in, connection: mq, queue: "${q}.selected", mode: raw}`).succeeds()
	equal(t, java(t, "read", f.queue()+".copy", "6"), want)
	equal(t, java(t, "read", f.queue()+".selected", "1", "qty > 50"), want[1:2])
}

func readsEveryKind(t *testing.T, url string, java javaPeer) {
	f := newFolder(t, url)
	java(t, "kinds", f.queue())
	f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", format: csv, stop: {rows: 6},
      schema: {id: long, name: string, price: double, blob: bytes, side: string}, metadata: {kind: kind, qty: header.qty, g: group_id}}`,
		toFile, `bad: {type: file_output, from: in.reject, path: bad.jsonl}`).succeeds()
	equal(t, f.lines("out.jsonl"), []string{
		`{"id":-9223372036854775808,"name":"café","price":0.1,"blob":"AQD/","side":"B","kind":"map","qty":"100","g":"g"}`,
		`{"id":2,"name":"two 😀","price":2.5,"blob":"Ag==","side":null,"kind":"stream","qty":null,"g":null}`,
		`{"id":null,"name":null,"price":null,"blob":null,"side":null,"kind":"empty","qty":"9","g":null}`,
	})
	data := rejectData(t, f.lines("bad.jsonl"))
	containEach(t, data, "café", "\n\n\xac\xed\x00\x05t\x00\x09an object", "\x01\x00\xff")
	containEach(t, data[1:2], "destination:/queue/"+f.queue())
}

func answersJava(t *testing.T, url string, java javaPeer) {
	f := newFolder(t, url)
	server := f.start("", `in: {type: jms_input, connection: mq, queue: "${q}", schema: {n: long}, stop: {rows: 2},
      metadata: {back: reply_to, c: correlation_id}}`, `answer: {type: map, from: in, add: {messageContent: "cast(n + 1 as string)"}}`,
		`out: {type: jms_output, from: answer, connection: mq, queue: "{{back}}", correlation_id: "{{c}}", mode: content}`)
	for _, kind := range []string{"queue", "topic"} {
		reply := java(t, "ask", f.queue(), kind)
		containEach(t, reply, fmt.Sprintf(`"correlation_id":%q`, kind))
		containEach(t, reply, `"text":"21"`)
	}
	server.succeeds()
}

// stompMarks are the properties that ActiveMQ leaves on text which needs a length.
var stompMarks = regexp.MustCompile(`"(amq-msg-type|content-length)":"\w+",`)

func withoutMarks(lines []string) []string {
	return splitLines(stompMarks.ReplaceAllString(strings.Join(lines, "\n"), ""))
}

func javaReadsWhatWeSend(t *testing.T, url string, java javaPeer) {
	f := newFolder(t, url)
	f.write("in.jsonl", `{"id":1,"messageContent":"café 😀 \u0000 end","blob":"AQD/","who":"a:b\\c é "}`, `{"id":2,"messageContent":"","blob":""}`)
	const rows = `rows: {type: file_input, path: in.jsonl, schema: {id: int, messageContent: string, blob: bytes, who: string}}`
	f.start("", rows, `out: {type: tJMSOutput, from: rows, connection: mq, queue: "${q}", mode: content, priority: "{{7 - id}}", ttl: 2h,
      correlation_id: "c-{{id}}", reply_to: "replies.{{id}}", group_id: g, jms_type: order, headers: {who: "{{who}}", fixed: yes}}`).succeeds()
	f.start("", rows, `blobs: {type: map, from: rows, columns: {messageContent: blob}}`,
		`out: {type: jms_output, from: blobs, connection: mq, queue: "${q}", mode: content, delivery: non_persistent}`).succeeds()
	got := java(t, "read", f.queue(), "4")

	const common = `"persistent":true,"hours_to_live":2,"JMSXGroupID":"g","jms_type":"order","fixed":"yes"`
	equalJSON(t, withoutMarks(got),
		`{"text":"café 😀 \u0000 end","priority":6,"correlation_id":"c-1","reply_to":"queue replies.1","who":"a:b\\c é ",`+common+`}`,
		`{"text":"","priority":5,"correlation_id":"c-2","reply_to":"queue replies.2",`+common+`}`,
		`{"bytes":"AQD/","persistent":false,"priority":4}`,
		`{"bytes":"","persistent":false,"priority":4}`)
}

func rawCopyOverSTOMP(t *testing.T, mq *testserver.ActiveMQ, java javaPeer) {
	f := newFolder(t, mq.URL)
	java(t, "send", f.queue())
	report := f.start("",
		`in: {type: jms_input, connection: mq, queue: "${q}", mode: raw, metadata: {count: header.count}, stop: {rows: 3}}`,
		`out: {type: jms_output, from: in, connection: mq, queue: "${q}.copy", mode: raw}`,
		`seen: {type: map, from: in, columns: {text: message.text, bytes: message.bytes, priority: message.priority, count: count}}`,
		`save: {type: file_output, from: seen, path: out.jsonl}`).succeeds()

	equalJSON(t, f.lines("out.jsonl"),
		`{"text":"café 😀 \u0000 end","bytes":null,"priority":7,"count":"7"}`,
		`{"text":null,"bytes":"AQD/","priority":4,"count":null}`)
	equalJSON(t, withoutMarks(java(t, "read", f.queue()+".copy", "2")),
		`{"text":"café 😀 \u0000 end","persistent":true,"priority":7,"hours_to_live":1,"correlation_id":"c:1","jms_type":"order",
		  "reply_to":"topic replies","count":"7","note":" two\nlines: a\\c é"}`,
		`{"bytes":"AQD/","persistent":false,"priority":4}`)

	// The MapMessage is a reject, and its contents are not lost.
	if report.ExitCode != executor.ExitIncomplete || !strings.Contains(report.Components["in"].LastReject, "MapMessage") {
		t.Fatalf("%+v", report)
	}
	containEach(t, java(t, "read", "ActiveMQ.DLQ", "1"), `"kept":"yes"`)
	equal(t, mq.Client().Drain(t, f.queue()), nil)
}
