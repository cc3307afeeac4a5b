package serve

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/client-go/util/jsonpath"

	"github.com/etcdmend/etcdmend/internal/kube/object"
)

// table is what `kubectl get` shows of a kind.
type table struct {
	columns []metav1.TableColumnDefinition
	cells   func(*object.Object, when) (cells, error)
}

// cells are strings, numbers or nil, as in a [metav1.TableRow].
type cells = []any

// when is the time of the moment.
type when time.Time

func (w when) since(t metav1.Time) string {
	if t.IsZero() {
		return "<unknown>"
	}
	// The moment's time may be that of a Lease some seconds before it.
	return duration.HumanDuration(max(time.Time(w).Sub(t.Time), 0))
}

func (t table) row(o *object.Object, at when, withWholeObject bool) ([]byte, error) {
	cells, err := t.cells(o, at)
	if err != nil {
		return nil, err
	}
	content := o.Object
	if !withWholeObject {
		content = map[string]any{"apiVersion": metav1.SchemeGroupVersion.String(), "kind": "PartialObjectMetadata", "metadata": o.Object["metadata"]}
	}
	return json.Marshal(map[string]any{"cells": cells, "object": content})
}

// typed makes a table from its headings, of which those with a plus are for `-o wide`. It fills in Name and Age, and own gives the rest.
func typed[T any](headings string, own func(*T, when) cells) (t table) {
	for heading := range strings.SplitSeq(headings, ",") {
		column := metav1.TableColumnDefinition{Name: strings.TrimPrefix(heading, "+"), Type: "string"}
		if column.Name != heading {
			column.Priority = 1
		}
		if column.Name == "Name" {
			column.Format = "name"
		}
		t.columns = append(t.columns, column)
	}
	t.cells = func(o *object.Object, at when) (all cells, err error) {
		var decoded T
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &decoded); err != nil {
			return nil, err
		}
		rest := own(&decoded, at)
		for _, column := range t.columns {
			switch column.Name {
			case "Name":
				all = append(all, o.GetName())
			case "Age":
				all = append(all, at.since(o.GetCreationTimestamp()))
			default:
				all, rest = append(all, rest[0]), rest[1:]
			}
		}
		return all, nil
	}
	return t
}

var plainTable = typed("Name,Age", func(*struct{}, when) cells { return nil })

// customColumn is one that a CustomResourceDefinition asks for.
type customColumn struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	Priority int32  `json:"priority"`
	JSONPath string `json:"jsonPath"`
}

func customTable(own []customColumn) table {
	if len(own) == 0 {
		return plainTable
	}
	t := table{columns: []metav1.TableColumnDefinition{plainTable.columns[0]}}
	for _, column := range own {
		t.columns = append(t.columns, metav1.TableColumnDefinition{Name: column.Name, Type: column.Type, Priority: column.Priority})
	}
	t.cells = func(o *object.Object, at when) (cells, error) {
		all := cells{o.GetName()}
		for _, column := range own {
			all = append(all, column.cellOf(o, at))
		}
		return all, nil
	}
	return t
}

// cellOf is the first value at the column's path, or nil.
func (c customColumn) cellOf(o *object.Object, at when) any {
	path := jsonpath.New(c.Name).AllowMissingKeys(true)
	if path.Parse("{"+c.JSONPath+"}") != nil {
		return nil
	}
	found, err := path.FindResults(o.Object)
	if err != nil || len(found) == 0 || len(found[0]) == 0 {
		return nil
	}
	var printed strings.Builder
	var date metav1.Time
	switch value := found[0][0].Interface(); {
	case value == nil || (c.Type != "string" && c.Type != "date"):
		return value
	case path.PrintResults(&printed, found[0][:1]) != nil:
		return nil
	case c.Type == "date" && date.UnmarshalQueryParameter(printed.String()) == nil:
		return at.since(date)
	}
	return printed.String()
}

func orNone(cell string) string { return cmp.Or(cell, "<none>") }

func joined[T any](items []T, word func(T) string) string {
	var words []string
	for _, item := range items {
		words = append(words, word(item))
	}
	return strings.Join(words, ",")
}
