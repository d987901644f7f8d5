package jms_test

import (
	"fmt"
	"testing"
)

// answersRequests has more requests waiting than a broker sends replies ahead of their acknowledgements.
func answersRequests(t *testing.T, at port) {
	const rows = 1500
	f := newFolder(t, at.url())
	service := f.start("",
		`in: {type: jms_input, connection: mq, queue: "${q}.a", schema: {n: long},
      metadata: {back: reply_to, id: correlation_id, sign: header.sign}}`,
		`work: {type: map, from: in, add: {signed: "case when n = 1 then 'x' else sign || n end"}}`,
		`out: {type: jms_output, from: work, connection: mq, queue: "{{back}}", correlation_id: "{{id}}", columns: signed,
      delivery: non_persistent}`)
	f.start("response_timeout: 2m",
		fmt.Sprintf(`rows: {type: generate, rows: %d, columns: {n: n, desk: "case n when 0 then '*' else 'a' end"}}`, rows),
		`out: {type: request, from: rows, connection: mq, queue: "${q}.{{desk}}", headers: {sign: "-"}, drop: desk, timeout: 1m,
      concurrency: 2000, format: json, reply_format: {type: json, paths: {minus: $.signed}}, schema: {minus: string}}`,
		`save: {type: file_output, from: out, path: out.jsonl}`, saveFails).succeeds()
	service.Stop()
	service.succeeds()
	want := []string{`{"n":1,"desk":"a","minus":"x"}`}
	for n := 2; n < rows; n++ {
		want = append(want, fmt.Sprintf(`{"n":%d,"desk":"a","minus":"-%[1]d"}`, n))
	}
	equal(t, f.lines("out.jsonl"), want)
	containEach(t, f.lines("bad.jsonl"), "wildcard")
}

func TestRequestsGetTheirRepliesInOrder(t *testing.T) { overBoth(t, answersRequests) }

func TestAMapMessageIsAReplyAndSilenceIsAReject(t *testing.T) {
	f := newFolder(t, openWirePort(broker(t)).url())
	service := f.start("", `in: {type: jms_input, connection: mq, topic: "${q}", schema: {n: long}, metadata: {back: reply_to, id: correlation_id}}`,
		`some: {type: filter, from: in, where: n > 0}`, `work: {type: map, from: some, add: {ok: n = 1}}`,
		`out: {type: jms_output, from: work, connection: mq, queue: "{{back}}", correlation_id: "{{id}}", columns: ok, body: map}`)
	f.start("", numbers(3), `out: {type: request, from: rows, connection: mq, topic: "${q}", timeout: 3s, schema: {ok: boolean}}`,
		`save: {type: file_output, from: out, path: out.jsonl}`, saveFails).succeeds()
	service.Stop()
	service.succeeds()
	equal(t, f.lines("out.jsonl"), []string{`{"n":1,"ok":true}`, `{"n":2,"ok":false}`})
	containEach(t, f.lines("bad.jsonl"), "no reply came")
}
