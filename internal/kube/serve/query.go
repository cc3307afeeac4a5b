package serve

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/etcdmend/etcdmend/internal/kube/object"
)

// query is a request for one object, if it has a name, or else for a list.
type query struct {
	resource        *resource
	namespace, name string
	labels          labels.Selector
	fields          fields.Selector
	// found says of each of those fields whether some object has had it.
	found map[string]bool
	// A page begins at a place among the resource's objects. A limit of 0 is none.
	from, limit int
	isWatch     bool
	// asTable asks for rows, each with its object's metadata, or else the whole object.
	asTable, withWholeObjects bool
}

func parseQuery(r *http.Request) (q query, err error) {
	given := r.URL.Query()
	q.found = map[string]bool{}
	q.limit, _ = strconv.Atoi(given.Get("limit"))
	q.from, _ = strconv.Atoi(given.Get("continue"))
	q.isWatch, _ = strconv.ParseBool(given.Get("watch"))
	q.asTable, q.withWholeObjects = strings.Contains(r.Header.Get("Accept"), "as=Table"), given.Get("includeObject") == "Object"
	if given.Has("sendInitialEvents") { // the client then lists
		return q, errors.New("a watch cannot begin with the objects")
	}
	if q.labels, err = labels.Parse(given.Get("labelSelector")); err != nil {
		return q, err
	}
	q.fields, err = fields.ParseSelector(given.Get("fieldSelector"))
	return q, err
}

// names reports whether an object's key leaves it in the running.
func (q query) names(stored storedObject) bool {
	name, hasName := q.fields.RequiresExactMatch("metadata.name")
	isNamed := (q.name == "" || q.name == stored.name) && (!hasName || name == stored.name)
	return isNamed && (q.namespace == stored.namespace || (q.namespace == "" && q.name == ""))
}

func (q query) selects(o *object.Object) bool {
	values := fields.Set{}
	for _, wanted := range q.fields.Requirements() {
		value, found, _ := unstructured.NestedFieldNoCopy(o.Object, strings.Split(wanted.Field, ".")...)
		q.found[wanted.Field] = q.found[wanted.Field] || found
		switch {
		case found:
			values[wanted.Field] = fmt.Sprint(value)
		case wanted.Value == "false": // a flag that is off is not stored
			values[wanted.Field] = "false"
		}
	}
	return q.fields.Matches(values) && q.labels.Matches(labels.Set(o.GetLabels()))
}
