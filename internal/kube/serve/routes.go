package serve

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/version"
)

func (s *Server) routes() http.Handler {
	routes := http.NewServeMux()
	// The files do not say which release wrote them.
	routes.HandleFunc("GET /version", func(w http.ResponseWriter, _ *http.Request) {
		answer(w, version.Info{Major: "1", Minor: "0", GitVersion: "v1.0.0+etcdmend"})
	})
	routes.HandleFunc("GET /api", func(w http.ResponseWriter, _ *http.Request) {
		answer(w, metav1.APIVersions{TypeMeta: metav1.TypeMeta{Kind: "APIVersions"}, Versions: []string{"v1"}})
	})
	routes.HandleFunc("GET /apis", func(w http.ResponseWriter, _ *http.Request) { answer(w, s.moment.groups()) })
	for _, base := range []string{"/api/{version}", "/apis/{group}/{version}"} {
		routes.HandleFunc("GET "+base, func(w http.ResponseWriter, r *http.Request) { answer(w, s.moment.resourcesOf(groupVersionOf(r))) })
		routes.HandleFunc("GET "+base+"/{path...}", s.objects)
	}
	routes.HandleFunc("POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews", reviewAccess)
	routes.HandleFunc("POST /apis/authorization.k8s.io/v1/selfsubjectrulesreviews", reviewRules)
	routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			refuse(w, http.StatusNotFound, errNotStored)
		} else {
			refuse(w, http.StatusMethodNotAllowed, errors.New("etcdmend serve shows the past, which cannot be changed"))
		}
	})
	return routes
}

var errNotStored = errors.New("etcdmend serve has only the objects that etcd stores, at their stored version")

func groupVersionOf(r *http.Request) schema.GroupVersion {
	return schema.GroupVersion{Group: r.PathValue("group"), Version: r.PathValue("version")}
}

// objects serves [namespaces/NAMESPACE/]RESOURCE[/NAME[/status]].
func (s *Server) objects(w http.ResponseWriter, r *http.Request) {
	q, err := parseQuery(r)
	if err != nil {
		refuse(w, http.StatusBadRequest, err)
		return
	}
	path := strings.Split(strings.TrimSuffix(r.PathValue("path"), "/"), "/")
	if len(path) > 2 && path[0] == "namespaces" && path[2] != "status" {
		q.namespace, path = path[1], path[2:]
	}
	if q.resource = s.moment.resourceNamed(groupVersionOf(r).WithResource(path[0])); len(path) > 1 {
		q.name = path[1]
	}
	switch {
	case q.resource == nil || (len(path) > 2 && !slices.Equal(path[2:], []string{"status"})):
		refuse(w, http.StatusNotFound, errNotStored)
	case q.isWatch: // nothing ever changes
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		_ = http.NewResponseController(w).Flush() // the client may have gone
		<-r.Context().Done()
	default:
		s.list(w, q)
	}
}

func reviewAccess(w http.ResponseWriter, r *http.Request) {
	const largestReview = 1 << 20
	var review authorizationv1.SelfSubjectAccessReview
	body, err := io.ReadAll(io.LimitReader(r.Body, largestReview))
	if err == nil { // it is JSON or protobuf
		err = runtime.DecodeInto(serializer.NewCodecFactory(runtime.NewScheme()).UniversalDeserializer(), body, &review)
	}
	if err != nil {
		refuse(w, http.StatusBadRequest, err)
		return
	}
	review.SetGroupVersionKind(authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectAccessReview"))
	wanted := review.Spec.ResourceAttributes
	review.Status.Allowed = wanted != nil && slices.Contains(readVerbs, wanted.Verb)
	answer(w, review)
}

func reviewRules(w http.ResponseWriter, _ *http.Request) {
	var review authorizationv1.SelfSubjectRulesReview
	review.SetGroupVersionKind(authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectRulesReview"))
	review.Status.ResourceRules = []authorizationv1.ResourceRule{{Verbs: readVerbs, APIGroups: []string{"*"}, Resources: []string{"*"}}}
	answer(w, review)
}

func answer[T any](w http.ResponseWriter, content T) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	_ = json.NewEncoder(w).Encode(content) // the client may have gone
}

func refuse(w http.ResponseWriter, code int, cause error) {
	status := apierrors.NewGenericServerResponse(code, "", schema.GroupResource{}, "", "", 0, false).Status()
	status.Message, status.Details = cause.Error(), nil
	if own, ok := errors.AsType[*apierrors.StatusError](cause); ok {
		status = own.Status()
	}
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.WriteHeader(code)
	answer(w, status)
}

func resourceVersion(revision int64) string { return strconv.FormatInt(revision, 10) }
