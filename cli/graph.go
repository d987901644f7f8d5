package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
)

func (a *app) graphCommand() *cobra.Command {
	var flags jobFlags
	var format string
	cmd := &cobra.Command{
		Use:     "graph JOB",
		Short:   "Draw a job as Mermaid or DOT",
		Example: "  jobrun graph orders.yaml\n  jobrun graph orders.yaml --format dot | dot -Tsvg > orders.svg",
		Args:    oneJob,
		RunE: func(_ *cobra.Command, args []string) error {
			draw := map[string]func(io.Writer, []*jobfile.Node){"mermaid": drawMermaid, "dot": drawDOT}[format]
			if draw == nil {
				return fmt.Errorf("--format takes mermaid or dot, not %q", format)
			}
			options, err := flags.options(a)
			if err != nil {
				return err
			}
			options.Unfinished, options.Offline = true, true
			job, err := executor.Load(args[0], options)
			if err == nil {
				draw(a.stdout, job.Graph().Nodes)
			}
			return err
		},
	}
	flags.add(cmd)
	cmd.Flags().StringVar(&format, "format", "mermaid", "mermaid or dot")
	return cmd
}

// nodeLabel has a line for the name, one for the type, and for the step of a query one that says what it does.
func nodeLabel(node *jobfile.Node, escape func(string) string, lineBreak string) string {
	label := escape(node.Name) + lineBreak + escape(node.Type)
	const longest = 120
	if summary := []rune(node.Summary); len(summary) > longest {
		label += lineBreak + escape(string(summary[:longest])+"...")
	} else if len(summary) > 0 {
		label += lineBreak + escape(node.Summary)
	}
	return label
}

// edgeLabel names the port that a link leaves by, and the setting that it arrives by unless that is `from`.
func edgeLabel(edge *jobfile.Edge) string {
	if edge.Kind == jobfile.Rows {
		return edge.Port
	}
	return strings.TrimSpace(edge.Port + " " + edge.Key)
}

// mermaidText writes all but letters, digits and a few marks as entity codes.
func mermaidText(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("_- ", r) {
			escaped.WriteRune(r)
		} else {
			fmt.Fprintf(&escaped, "#%d;", r)
		}
	}
	return escaped.String()
}

// drawMermaid numbers the nodes, since a name such as "end" is a keyword there.
func drawMermaid(w io.Writer, nodes []*jobfile.Node) {
	fmt.Fprintln(w, "flowchart LR")
	for i, node := range nodes {
		shape := `  n%d["%s"]` + "\n"
		if node.Role == jobfile.Source || node.Role == jobfile.Sink {
			shape = `  n%d(["%s"])` + "\n"
		}
		fmt.Fprintf(w, shape, i, nodeLabel(node, mermaidText, "<br>"))
	}
	for i, node := range nodes {
		for _, edge := range node.Inputs {
			arrow := "-->"
			if edge.Port == components.RejectPort {
				arrow = "-.->"
			}
			if label := edgeLabel(edge); label != "" {
				arrow += `|"` + mermaidText(label) + `"|`
			}
			fmt.Fprintf(w, "  n%d %s n%d\n", slices.Index(nodes, edge.From), arrow, i)
		}
	}
}

func drawDOT(w io.Writer, nodes []*jobfile.Node) {
	text := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;").Replace
	fmt.Fprintln(w, "digraph job {\n  rankdir=LR;\n  node [shape=box, style=rounded];")
	for _, node := range nodes {
		fmt.Fprintf(w, `  "%s" [label="%s"];`+"\n", text(node.Name), nodeLabel(node, text, `\n`))
		for _, edge := range node.Inputs {
			style := "solid"
			if edge.Port == components.RejectPort {
				style = "dashed"
			}
			fmt.Fprintf(w, `  "%s" -> "%s" [label="%s", style=%s];`+"\n", text(edge.From.Name), text(node.Name), text(edgeLabel(edge)), style)
		}
	}
	fmt.Fprintln(w, "}")
}
