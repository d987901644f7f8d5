package jms_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/testserver"
)

// java runs ActiveMQ's own client, and returns the lines that it prints.
func java(t *testing.T, arguments ...string) []string {
	t.Helper()
	testserver.Require(t, "javac", "Debian's default-jdk-headless package")
	command := exec.CommandContext(t.Context(), "java", append([]string{
		"-XX:TieredStopAtLevel=1", "-cp", testserver.ActiveMQClassPath, "testdata/Peer.java", broker(t).OpenWireURL,
	}, arguments...)...)
	var log strings.Builder
	command.Stderr = &log
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &log)
	}
	return splitLines(string(output))
}

func TestJavaReadsWhatWeSend(t *testing.T) {
	f := newFolder(t, broker(t).URL)
	f.write("in.jsonl", `{"id":1,"messageContent":"café 😀 \u0000 end","blob":"AQD/","who":"a:b\\c é "}`, `{"id":2,"messageContent":"","blob":""}`)
	const rows = `rows: {type: file_input, path: in.jsonl, schema: {id: int, messageContent: string, blob: bytes, who: string}}`
	f.start("", rows, `out: {type: tJMSOutput, from: rows, connection: mq, queue: "${q}", mode: content, priority: "{{id + 5}}", ttl: 2h,
      correlation_id: "c-{{id}}", reply_to: "replies.{{id}}", group_id: g, jms_type: order, headers: {who: "{{who}}", fixed: yes}}`).succeeds()
	f.start("", rows, `blobs: {type: map, from: rows, columns: {messageContent: blob}}`,
		`out: {type: jms_output, from: blobs, connection: mq, queue: "${q}", mode: content, delivery: non_persistent}`).succeeds()
	got := java(t, "read", f.queue(), "4")

	const common = `"persistent":true,"hours_to_live":2,"JMSXGroupID":"g","JMSXGroupSeq":"0","type":"order","fixed":"yes"`
	equalJSON(t, got,
		`{"text":"café 😀 \u0000 end","priority":6,"correlation_id":"c-1","reply_to":"queue://replies.1","who":"a:b\\c é ",`+common+`}`,
		`{"text":"","priority":7,"correlation_id":"c-2","reply_to":"queue://replies.2","amq-msg-type":"text","content-length":"0",`+common+`}`,
		`{"bytes":"AQD/","persistent":false,"priority":4}`,
		`{"bytes":"","persistent":false,"priority":4}`)
}

func TestRawModeCarriesJavaMessages(t *testing.T) {
	f := newFolder(t, broker(t).URL)
	java(t, "send", f.queue())
	report := f.start("",
		`in: {type: jms_input, connection: mq, queue: "${q}", mode: raw, metadata: {count: header.count}, stop: {rows: 3}}`,
		`out: {type: jms_output, from: in, connection: mq, queue: "${q}.copy", mode: raw}`,
		`seen: {type: map, from: in, columns: {text: message.text, bytes: message.bytes, priority: message.priority, count: count}}`,
		`save: {type: file_output, from: seen, path: out.jsonl}`).succeeds()

	equalJSON(t, f.lines("out.jsonl"),
		`{"text":"café 😀 \u0000 end","bytes":null,"priority":7,"count":"7"}`,
		`{"text":null,"bytes":"AQD/","priority":4,"count":null}`)
	equalJSON(t, java(t, "read", f.queue()+".copy", "2"),
		`{"text":"café 😀 \u0000 end","persistent":true,"priority":7,"hours_to_live":1,"correlation_id":"c:1","type":"order",
		  "reply_to":"topic://replies","count":"7","note":" two\nlines: a\\c é"}`,
		`{"bytes":"AQD/","persistent":false,"priority":4}`)

	// The MapMessage is a reject, and its contents are not lost.
	if report.ExitCode != executor.ExitIncomplete || !strings.Contains(report.Components["in"].LastReject, "MapMessage") {
		t.Fatalf("%+v", report)
	}
	containEach(t, java(t, "read", "ActiveMQ.DLQ", "1"), `"map":"yes"`)
	equal(t, broker(t).Client().Drain(t, f.queue()), nil)
}
