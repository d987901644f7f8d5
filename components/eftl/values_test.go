package eftl_test

import (
	"fmt"
	"testing"

	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

func TestAValueIsConvertedExactlyOrRejected(t *testing.T) {
	good := [][2]string{
		{`{"d":9007199254740992,"f":-16777216}`, `{"d":9007199254740992.0,"f":-16777216.0,"l":null,"i":null,"b":null}`},
		{`{"l":{"_d_":-1e18},"i":{"_d_":7.0},"b":0}`, `{"d":null,"f":null,"l":-1000000000000000000,"i":7,"b":false}`},
	}
	bad := []string{
		`{"d":9007199254740993}`, `{"d":9223372036854775807}`, `{"f":16777217}`, `{"l":{"_d_":1.5}}`, `{"l":{"_d_":9.3e18}}`,
		`{"l":{"_d_":"NaN"}}`, `{"i":{"_d_":3e9}}`, `{"l":"1"}`, `{"b":7}`,
	}
	for _, kind := range []string{"eftl_input", "ftl_input"} {
		s := startServer(t, wire.StandInOptions{}, "d")
		s.publish(append([]string{good[0][0], good[1][0]}, bad...)...)
		settings := fmt.Sprintf("durable: d, schema: {d: double, f: float, l: long, i: int, b: boolean}, stop: {rows: %d}", 2+len(bad))
		r := start(t, s.job(reads(kind, settings)+rejects)).end(0)
		expect(t, "rows", r.got("out"), good[0][1], good[1][1])
		var want []string
		for _, message := range bad {
			want = append(want, fmt.Sprintf(`{"data":%q}`, message))
		}
		expect(t, "rejects", r.got("bad"), want...)
	}
}

func TestEveryKindOfTimestampTravelsExactlyOrIsRejected(t *testing.T) {
	const columns = "{local: timestamp_ntz, fine: timestamp(9)}"
	const row = `{"local":"2024-03-31T02:30:00.000001","fine":"1969-12-31T23:59:59.123Z"}`
	var sent tap
	s := startServer(t, wire.StandInOptions{OnPublish: sent.onPublish}, "d")
	r := start(t, "timezone: Europe/Berlin\n"+s.job(`
  in: {type: feeder, schema: `+columns+`}
  send: {type: eftl_output, from: in, connection: feed}
  bad: {type: collect, from: send.reject}`))
	r.feed <- row
	r.feed <- `{"fine":"2024-01-01T00:00:00.000001Z"}`
	close(r.feed)
	expect(t, "rejects", []int{len(r.end(0).got("bad"))}, 1)
	expect(t, "messages", sent.got(), `{"local":"2024-03-31T02:30:00.000001","fine":{"_m_":-877}}`)

	s.publish(`{"fine":{"_m_":99999999999999}}`, `{"local":{"_m_":0}}`)
	r = start(t, s.job(reads("eftl_input", "durable: d, stop: {rows: 3}, schema: "+columns)+rejects)).end(0)
	expect(t, "rows", r.got("out"), row)
	expect(t, "rejects", []int{len(r.got("bad"))}, 2)
}
