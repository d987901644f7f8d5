package jobfile

import (
	"regexp"
	"strings"

	"gopkg.in/yaml.v3"
)

// reportTodo makes a fault of what `jobrun import` has marked as untranslated, and reports whether there is such a mark.
func (l *loader) reportTodo(e *entry) bool {
	todo := lookup(e.settings, "todo")
	if todo == nil {
		return false
	}
	for _, item := range items(todo) {
		l.settingFault(e, item, "%s needs work: %s", e.name.Value, item.Value)
	}
	return true
}

// talendCounterparts pairs the names of Talend's components with what does their work here. DB stands for a database.
var talendCounterparts = [...][2]string{
	{"(DB)Input", "postgres_input, mysql_input or sqlite_input"},
	{"(DB)(Output|OutputBulkExec|BulkExec|SCD)", "postgres_output, mysql_output or sqlite_output, with mode"},
	{"(DB)(Row|SP)", "a subjob with sql"},
	{"(DB)(Commit|Rollback|Close)", "nothing, since each subjob commits all its rows or none"},
	{`\w+Connection`, "an entry under connections"},
	{`FileInput\w+|HashInput`, "file_input"},
	{`FileOutput\w+|HashOutput|AdvancedFileOutputXML`, "file_output"},
	{"LogRow|Warn", `file_output with path: "-"`},
	{"Map|XMLMap", "map, with a lookup for each lookup table and a filter for each condition"},
	{"Join", "lookup"},
	{"FilterRow", "filter, or route if the other rows are needed too"},
	{"FilterColumns|ConvertType|Replace|JavaRow", "map"},
	{"UniqRow", "dedupe"},
	{"Aggregate(Sorted)?Row|Denormalize", "aggregate"},
	{"SortRow", "sort"},
	{"Normalize", "explode"},
	{"SchemaComplianceCheck|Die|Assert", "validate"},
	{"Unite", "a list in from, as in from: [a, b]"},
	{"Replicate", "nothing, since any number of components may read one port"},
	{"RowGenerator|FixedFlowInput", "generate"},
	{`Extract\w+`, "parse"},
	{`Write\w+Field`, "serialize"},
	{"REST|RESTClient|HttpRequest", "request, http_input or http_output"},
	{"JMSInput|MomInput", "jms_input"},
	{"MomOutput", "jms_output"},
	{"KafkaInput", "kafka_input"},
	{"KafkaOutput", "kafka_output"},
	{"RunJob", "a subjob with job"},
	{"Prejob", "the first entry under subjobs"},
	{"Postjob", "a subjob under finally"},
	{"LogCatcher", "a subjob under on_failure"},
	{"FileList|S3List|FTPFileList|Foreach|Loop|FlowToIterate", "a subjob with for_each"},
	{"(File|S3|FTP)(Copy|Get|Put|Rename|Delete)", "a subjob with copy, move or delete"},
	{"System|Java|JavaFlex", "a subjob with command"},
	{"ContextLoad|SetGlobalVar", "params, with include or --params FILE"},
}

// talendAdvice returns what to write in place of one of Talend's components, or nothing.
func talendAdvice(name *yaml.Node) string {
	const databases = "DB|Postgresql|Mysql|SQLite|MSSql|Oracle|JDBC|Redshift"
	for _, pair := range talendCounterparts {
		if regexp.MustCompile(`(?i)^t(` + strings.Replace(pair[0], "DB", databases, 1) + `)(_\d+)?$`).MatchString(name.Value) {
			return name.Value + " is Talend's name; in its place use " + pair[1] + " (`jobrun import` translates whole projects)"
		}
	}
	return ""
}
