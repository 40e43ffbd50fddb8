package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/cugo/cugo/store"
)

const lsHelp = `Usage: cugo ls [NAME] [--json] [--socket PATH]

Lists the store's entries, or the tensors and metadata of one. It needs no GPU.

Flags:
  --json              print a JSON array, with an object for each entry and device
` + socketHelp

const rmHelp = `Usage: cugo rm NAME [--socket PATH]

Removes an entry from every device. Its readers go on, and its memory is freed
when the last of them lets go.

Flags:
` + socketHelp

// serverPatience is how long a command waits for a server that has stopped, or has gone since it answered.
const serverPatience = 15 * time.Second

func awaitingServer(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, serverPatience, fmt.Errorf("the store has not answered for %v", serverPatience))
}

func dial(ctx context.Context, socket string) (*store.Client, error) {
	ctx, cancel := awaitingServer(ctx)
	defer cancel()
	return store.Dial(ctx, socket)
}

// asText quotes a name unless it is plainly one word, so that no name can pass for a column, a row or a terminal's code.
func asText(name string) string {
	if quoted := strconv.Quote(name); name == "" || quoted[1:len(quoted)-1] != name || strings.Contains(name, " ") {
		return quoted
	}
	return name
}

func printJSON(v any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

// printTable writes rows whose cells are joined by tabs.
func printTable(rows []string) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(table, strings.Join(rows, "\n")+"\n")
	return errors.Join(err, table.Flush())
}

func ls(ctx context.Context, args []string) error {
	flags := newFlags()
	socket, asJSON := flags.String("socket", "", ""), flags.Bool("json", false, "")
	names, err := parseFlags(flags, args, 1)
	if err != nil {
		return err
	}
	st, err := dial(ctx, *socket)
	if err != nil {
		return err
	}
	ctx, cancel := awaitingServer(ctx)
	defer cancel()
	entries, err := st.List(ctx)
	switch {
	case err != nil:
		return err
	case len(names) == 1:
		return listTensors(ctx, st, names[0], entries, *asJSON)
	case *asJSON:
		return printJSON(entries)
	}
	return printEntries(entries...)
}

func printEntries(entries ...store.Info) error {
	rows := []string{"NAME\tVERSION\tDEVICE\tSIZE\tTENSORS\tREADERS"}
	for _, e := range entries {
		rows = append(rows, fmt.Sprintf("%s\t%d\t%v\t%s\t%d\t%d", asText(e.Name), e.Version, e.Device, formatSize(e.Size), e.TensorCount, e.Readers))
	}
	return printTable(rows)
}

// listing is an element of "ls NAME --json". Fields may be added, and none may change.
type listing struct {
	store.Info
	Metadata map[string]string `json:"metadata"`
	Tensors  []listedTensor    `json:"tensors"`
}

type listedTensor struct {
	store.Tensor
	Size int `json:"size_bytes"`
}

func listTensors(ctx context.Context, st *store.Client, name string, entries []store.Info, asJSON bool) error {
	var listings []listing
	for _, e := range entries {
		if e.Name != name {
			continue
		}
		d, err := st.Describe(ctx, name, e.Device)
		if err != nil {
			return err
		}
		l := listing{d.Info, map[string]string{}, make([]listedTensor, len(d.Tensors))}
		maps.Copy(l.Metadata, d.Metadata)
		for i, t := range d.Tensors {
			l.Tensors[i].Tensor = t
			l.Tensors[i].Size, _ = t.DType.Size(t.Shape) // Describe has checked it
		}
		listings = append(listings, l)
	}
	if len(listings) == 0 {
		return fmt.Errorf("the store has no entry %q", name)
	}
	if asJSON {
		return printJSON(listings)
	}
	for i, l := range listings {
		if i > 0 {
			fmt.Println()
		}
		if err := errors.Join(printEntries(l.Info), l.print()); err != nil {
			return err
		}
	}
	return nil
}

func (l listing) print() error {
	rows := []string{"", "TENSOR\tDTYPE\tSHAPE\tSIZE"}
	for _, t := range l.Tensors {
		size := formatSize(t.Size)
		if t.TiedTo != "" {
			size = "tied to " + asText(t.TiedTo)
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%v\t%s", asText(t.Name), t.DType, t.Shape, size))
	}
	if len(l.Metadata) > 0 {
		rows = append(rows, "", "METADATA\tVALUE")
	}
	for _, key := range slices.Sorted(maps.Keys(l.Metadata)) {
		rows = append(rows, asText(key)+"\t"+asText(l.Metadata[key]))
	}
	return printTable(rows)
}

func rm(ctx context.Context, args []string) error {
	flags := newFlags()
	socket := flags.String("socket", "", "")
	names, err := requireOperands(flags, args, "NAME")
	if err != nil {
		return err
	}
	st, err := dial(ctx, *socket)
	if err != nil {
		return err
	}
	ctx, cancel := awaitingServer(ctx)
	defer cancel()
	return st.Remove(ctx, names[0])
}
