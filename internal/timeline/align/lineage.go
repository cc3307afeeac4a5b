package align

// lineage follows a row below the compaction back through the earlier puts of
// its key, which the backend has dropped, to the one that created it. A row with
// version 3 and create revision 10 needs two earlier puts, the first at revision 10.
type lineage struct {
	row *row
	// version is the one that the next put back must have made.
	version int32
}

// checkLineage adds a difference to a settled step for each row whose version
// and create revision do not meet at the same put.
func (s *store) checkLineage(step *step) {
	if step.Result != Wrote || step.Path == nil || step.Revision == 0 {
		for _, f := range step.before {
			delete(s.lineages, f.key)
		}
		if len(step.request.paths) == 0 {
			clear(s.lineages)
		}
		return
	}
	for _, w := range step.Path.Writes {
		if w.Put == nil || step.Revision > s.compacted {
			continue
		}
		key := string(w.Put.GetKey())
		if r := s.stored(key, s.compacted).row; r != nil && r.revision == step.Revision {
			s.lineages[key] = lineage{r, r.version}
		}
		l, ok := s.lineages[key]
		delete(s.lineages, key)
		switch {
		case !ok:
		case l.version == 1 && l.row.created == step.Revision: // traced to its creation
		case l.version == 1 || l.row.created >= step.Revision:
			step.Differences = append(step.Differences, l.row.differs(key, "version or create revision"))
		default:
			s.lineages[key] = lineage{l.row, l.version - 1}
		}
	}
}
