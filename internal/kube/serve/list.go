package serve

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/net"

	"github.com/etcdmend/etcdmend/internal/kube/object"
	"github.com/etcdmend/etcdmend/internal/text"
)

// page is the answer to a query. Each item is an object or a row, in JSON.
type page struct {
	metav1.ListMeta
	items    [][]byte
	warnings []string
}

func (s *Server) list(w http.ResponseWriter, q query) {
	p := s.gather(q)
	if isUnreadable := q.name != "" && len(p.items) == 0 && len(p.warnings) > 0; isUnreadable {
		refuse(w, http.StatusInternalServerError, errors.New(p.warnings[0]))
		return
	}
	s.warn(w, p.warnings)
	switch {
	case q.name != "" && len(p.items) == 0:
		refuse(w, http.StatusNotFound, apierrors.NewNotFound(schema.GroupResource{Group: q.resource.Group, Resource: q.resource.Name}, q.name))
	case q.name != "" && !q.asTable:
		answer(w, json.RawMessage(p.items[0]))
	default:
		p.write(w, q)
	}
}

func (s *Server) gather(q query) (p page) {
	s.reading.Lock()
	defer s.reading.Unlock()
	p.ResourceVersion = resourceVersion(s.moment.Revision)
	for place, stored := range s.moment.stored[q.resource.storedAs] {
		if place < q.from || !q.names(stored) {
			continue
		}
		if q.limit > 0 && len(p.items) == q.limit {
			p.Continue = strconv.Itoa(place)
			break
		}
		o, err := s.moment.read(stored)
		if err == nil && q.selects(o) {
			err = p.add(o, q, s.moment)
		}
		if err == nil {
			continue
		}
		warning := text.Line(fmt.Sprintf("%s is %v", text.Word(stored.key.Name), err))
		if encrypted, ok := errors.AsType[*object.Encrypted](err); ok && encrypted.Reason == object.NoKeys {
			warning += "; give etcdmend serve --encryption-provider-config or --token-file"
		}
		if p.warnings = append(p.warnings, warning); !s.reported[stored.key.Name] {
			s.reported[stored.key.Name] = true
			s.report(warning)
		}
	}
	for _, wanted := range q.fields.Requirements() {
		if len(q.found) > 0 && !q.found[wanted.Field] && len(p.items) == 0 {
			p.warnings = append(p.warnings, "no object here has the field "+text.Word(wanted.Field))
		}
	}
	return p
}

// add also returns an error for an object that it could add only in part.
func (p *page) add(o *object.Object, q query, m *Moment) (err error) {
	if q.resource.isRelabelled {
		o.SetAPIVersion(q.resource.groupVersion().String())
	}
	var item []byte
	if q.asTable {
		item, err = q.resource.table.row(o, when(m.Time), q.withWholeObjects)
	} else {
		item, err = json.Marshal(o.Object)
	}
	if err != nil {
		return fmt.Errorf("not of its kind's form: %w", err)
	}
	if p.items = append(p.items, item); o.Partial {
		return errors.New("of a type that this etcdmend does not know, so only its metadata is shown")
	}
	return nil
}

// warn uses the headers that kubectl prints.
func (s *Server) warn(w http.ResponseWriter, warnings []string) {
	const mostShown, persistent = 10, 299
	if more := len(warnings) - mostShown; more > 0 {
		warnings = append(warnings[:mostShown], fmt.Sprintf("and %d more that cannot be shown, which etcdmend serve has named", more))
	}
	if doubt := s.doubt.Load(); doubt != nil {
		warnings = append(warnings, *doubt)
	}
	for _, warning := range warnings {
		if header, err := net.NewWarningHeader(persistent, "", warning); err == nil {
			w.Header().Add("Warning", header)
		}
	}
}

// write sends the items one by one, so that a long list is in memory only once.
func (p *page) write(w http.ResponseWriter, q query) {
	head, field := struct {
		metav1.TypeMeta
		Metadata metav1.ListMeta                `json:"metadata"`
		Columns  []metav1.TableColumnDefinition `json:"columnDefinitions,omitempty"`
	}{Metadata: p.ListMeta}, "items"
	head.APIVersion, head.Kind = q.resource.groupVersion().String(), q.resource.Kind+"List"
	if q.asTable {
		head.APIVersion, head.Kind, head.Columns, field = metav1.SchemeGroupVersion.String(), "Table", q.resource.table.columns, "rows"
	}
	opening, _ := json.Marshal(head) // it has only strings and numbers
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	fmt.Fprintf(w, `%s,%q:[`, opening[:len(opening)-1], field)
	separator := ""
	for _, item := range p.items {
		fmt.Fprintf(w, "%s%s", separator, item)
		separator = ","
	}
	fmt.Fprintln(w, "]}")
}
