package rvimport_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/cli/rvimport"
	"github.com/jobrun/jobrun/components/file"
	"github.com/jobrun/jobrun/components/rv"
	"github.com/jobrun/jobrun/components/transform"
)

func convert(xml string) (job []byte, ignored []string, err error) {
	return rvimport.Job(strings.NewReader(xml), slices.Concat(rv.Types(), file.Types(), transform.Types()))
}

func wrap(elements string) string {
	return "<rv-adapter-configuration>" + elements + "</rv-adapter-configuration>"
}

// The first two have the settings of the samples in the adapter's manual.
func TestConfigurationsBecomeJobs(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(`<?xml version="1.0" encoding="UTF-16"?>` + wrap(`<rv-to-sb src-subject="É" dest-stream="s"/>`))
	for xml, want := range map[string]map[string]string{
		`<?xml version="1.0"?>` + wrap(`
			<rv-endpoint daemon="127.0.0.1:7500" network="localhost" service="rendezvous" batch="false"/>
			<sb-endpoint uri="sb://localhost:10000" max_to_buffer="200" buffer_timer="10" />
			<rv-to-sb src-subject="tickers.nyse" dest-stream="stocks_nyse"/>
			<sb-to-rv src-stream="alerts_nyse" dest-subject="alert_watch"/>`): {
			"params":                       "map[daemon:127.0.0.1:7500]",
			"batch":                        "map[rows:200 wait:10ms]",
			"connections.rv":               "map[network:localhost service:rendezvous type:rv url:${daemon}]",
			"components.stocks_nyse":       "map[connection:rv subjects:[tickers.nyse] type:rv_input]",
			"components.alerts_nyse_to_rv": "map[connection:rv from:alerts_nyse subject:alert_watch type:rv_output]",
		},
		wrap(`
			<rv-endpoint daemon="127.0.0.1:7500" network="127.0.0.1" service="7500" batch="true"
				convert-numeric-id-to-name="true" subject-field-name="tibco_subject" field-name-and-id="true"/>
			<rv-to-sb src-subject="SIAC.HPQ.N" dest-stream="hpq_stock"/>
			<rv-to-sb src-subject="SIAC.IBM.N" dest-stream="siac_stocks"/>
			<rv-to-sb src-subject="SIAC.T.N" dest-stream="siac_stocks"/>
			<rv-to-sb src-subject="SIAC.GE.N" dest-stream="siac_stocks"/>
			<rv-to-sb src-subject="IDN.*.N" dest-stream="idn_stocks"/>
			<sb-to-rv src-stream="AlertsIDN" dest-subject="alert_watch"/>
			<sb-to-rv src-stream="AlertsIDN"/>
			<sb-to-rv src-stream="LowVolumeIDN" dest-subject=""/>`): {
			"connections.rv.batch":                       "true",
			"components.siac_stocks.subjects":            "[SIAC.IBM.N SIAC.T.N SIAC.GE.N]",
			"components.idn_stocks":                      "map[connection:rv convert_numeric_id_to_name:true field_name_and_id:true subject_field:tibco_subject subjects:[IDN.*.N] type:rv_input]",
			"components.AlertsIDN_to_rv_2.subject_field": "tibco_subject",
			"components.LowVolumeIDN_to_rv":              "map[connection:rv from:LowVolumeIDN subject_field:tibco_subject type:rv_output]",
		},
		wrap(`<rv-to-sb src-subject="${file:x}" dest-stream="../{{a}}"/><rv-to-sb src-subject=">" dest-stream="null"/><sb-to-rv src-stream="null"/>`): {
			"components._a_.subjects":      "[$${file:x}]",
			"components._a__file.path":     "_a_.jsonl",
			"components.null_2_to_rv.from": "null_2",
		},
		`<?xml version="1.0" encoding="ISO-8859-1"?>` + wrap("<rv-to-sb src-subject=\"\xc9\" dest-stream=\"s\"/>"): {"components.s.subjects": "[É]"},
		utf16: {"components.s.subjects": "[É]"},
	} {
		text, ignored, err := convert(xml)
		var job any
		if err != nil || ignored != nil || yaml.Unmarshal(text, &job) != nil {
			t.Fatalf("%s: %v; ignored %v", xml, err, ignored)
		}
		for path, want := range want {
			got := job
			for key := range strings.SplitSeq(path, ".") {
				section, _ := got.(map[string]any)
				got = section[key]
			}
			if fmt.Sprint(got) != want {
				t.Errorf("%s is %v, want %s, in:\n%s", path, got, want, text)
			}
		}
	}
}

func TestWhatCannotBeConvertedIsNamed(t *testing.T) {
	const mapping = `<rv-to-sb src-subject="A" dest-stream="s"/>`
	for xml, want := range map[string]string{
		"name: job":                               "not the XML",
		"<project/>":                              "<project>",
		wrap("\n<rv-to-sb>"):                      "line 2",
		wrap(""):                                  "nothing to do",
		wrap(`<rv-to-sb src-subject="A"/>`):       "lacks its dest-stream",
		wrap(`<rv-to-sb dest-stream="s"/>`):       "lacks its src-subject",
		wrap(mapping + `<x/><rv-endpoint y=""/>`): "[the element <x> the attribute y of <rv-endpoint>]",
		wrap(`<rv-to-sb src-subject="A..B" dest-stream="s"/>`): `"A..B": it has an empty element`,
		wrap(mapping + `<rv-endpoint batch="maybe"/>`):         "true or false",
		wrap(mapping + `<rv-endpoint/><rv-endpoint/>`):         "2 <rv-endpoint>",
		wrap(mapping + `<sb-endpoint max_to_buffer="-1"/>`):    "whole number",
		wrap(mapping + strings.Repeat(" ", 4<<20)):             "4 MiB",
	} {
		if _, ignored, err := convert(xml); !strings.Contains(fmt.Sprint(ignored, err), want) {
			t.Errorf("%.200s: got %v, %v; want %q", xml, ignored, err, want)
		}
	}
}
