package cli

import (
	"errors"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/etcdmend/etcdmend/internal/restart"
	"github.com/etcdmend/etcdmend/job"
	"github.com/etcdmend/etcdmend/refusal"
	"github.com/etcdmend/etcdmend/repair"
	"github.com/etcdmend/etcdmend/snapdb"
)

type changeOutput struct {
	// Changed is set when some plan was applied in full.
	Changed bool           `json:"changed"`
	Error   string         `json:"error,omitempty"`
	Code    refusal.Code   `json:"code,omitempty"`
	Plans   []planOutput   `json:"plans"`
	Restart []restart.Plan `json:"restart,omitempty"`
	*changeDetails
}

// changeDetails are what only some commands have. Either part may be nil.
type changeDetails struct {
	*repair.Verdict
	Restore *restoreOutput `json:"restore,omitempty"`
}

// refusalOutput is the JSON of a command that refused outright.
type refusalOutput struct {
	Output  string       `json:"output"`
	Written bool         `json:"written"`
	Error   string       `json:"error"`
	Code    refusal.Code `json:"code,omitempty"`
}

// withRefusalJSON gives a command its JSON where it refuses before it has printed any.
func (a *app) withRefusalJSON(action cli.ActionFunc) cli.ActionFunc {
	return func(c *cli.Context) error {
		err := action(c)
		if wantsJSON(c) && exitCode(err) == exitProblem && !a.hasPrintedJSON {
			return errors.Join(err, printJSON(a, refusalOutput{Output: c.String("output"), Error: err.Error(), Code: refusal.CodeOf(err)}))
		}
		return err
	}
}

type planOutput struct {
	Path       string       `json:"path"`
	MemberID   snapdb.ID    `json:"member_id,omitempty"`
	Command    string       `json:"command"`
	Applied    bool         `json:"applied"`
	Journal    string       `json:"journal,omitempty"`
	Steps      []stepOutput `json:"steps"`
	Notes      []string     `json:"notes"`
	Afterwards []string     `json:"afterwards,omitempty"`
}

type stepOutput struct {
	Op   job.Op      `json:"op"`
	File string      `json:"file"`
	What string      `json:"what"`
	Rows []rowOutput `json:"rows,omitempty"`
}

type rowOutput struct {
	Bucket snapdb.Bucket `json:"bucket"`
	Key    string        `json:"key"`
	Before *string       `json:"before"`
	After  *string       `json:"after"`
}

func (a *app) newChangeOutput(plans []*job.Plan, details *changeDetails, err error) changeOutput {
	output := changeOutput{Changed: slices.ContainsFunc(plans, isApplied), Plans: []planOutput{}, Restart: a.restarts, changeDetails: details}
	if err != nil {
		output.Error, output.Code = err.Error(), refusal.CodeOf(err)
	}
	for _, plan := range plans {
		p := planOutput{
			Path: plan.Member.Path, MemberID: plan.Member.ID(), Command: plan.Command, Applied: plan.Applied,
			Journal: plan.Journal, Steps: []stepOutput{}, Notes: append([]string{}, plan.Notes...), Afterwards: plan.Afterwards,
		}
		for _, step := range plan.Steps {
			p.Steps = append(p.Steps, newStepOutput(step))
		}
		output.Plans = append(output.Plans, p)
	}
	return output
}

func newStepOutput(step job.Step) stepOutput {
	output := stepOutput{Op: step.Op, File: step.String(), What: step.What}
	for _, row := range step.Rows {
		describe := func(value []byte) *string {
			if value == nil {
				return nil
			}
			return new(describeRow(row, value))
		}
		output.Rows = append(output.Rows, rowOutput{row.Bucket, row.Key, describe(row.Before), describe(row.After)})
	}
	return output
}
