package tests

import (
	"fmt"
	"testing"
)

func TestAListParameterStandsForItsItems(t *testing.T) {
	w := newWorkspace(t)
	w.write("in.csv", "id,code\n1,A\n2,B\n3,\"C,D\"\n4,07\n5,\n")
	job := func(codes, where string) string {
		return w.write("job.yaml", fmt.Sprintf(`params: {codes: %s}
components:
  in: {type: file_input, path: in.csv, schema: {id: long, code: string}}
  some: {type: filter, from: in, where: "%s"}
  ids: {type: map, from: some, columns: [id]}
  out: {type: file_output, from: ids, path: "-", format: csv, header: false}`, codes, where))
	}
	w.run(job("[A, 07]", "code IN (:codes)")).prints("1\n4\n")
	for given, want := range map[string]string{"A,B": "1\n2\n", "B, 07": "2\n4\n", `B,"C,D"`: "2\n3\n", "[A, B]": "1\n2\n",
		"'A','B'": "1\n2\n", "": ""} {
		w.run(job("[A]", "code IN (:codes)"), "--set", "codes="+given).prints(want)
	}
	w.run(job("[1]", "id NOT IN (:codes, 5)"), "--set", "codes=2,3").prints("1\n4\n")
	w.run(job("[A, 'C%']", "code LIKE ANY (:codes)")).prints("1\n3\n")
	w.run(job("[A, B]", "array_contains(:codes, code)")).prints("1\n2\n")
	w.run("check", job("[A]", "code IN (:codes)"), "--set", "codes=A,,B").expect(2, "no empty item")
	w.run("check", job("A", "code IN (:codes)"), "--set", "codes=A,B").expect(2, "codes: [A, B]")
	w.run("check", job("A", "code != null")).expect(2, "write IS NOT NULL")
}
