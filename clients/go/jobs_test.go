package dueline_test

import (
	"log/slog"
	"slices"
	"strings"
	"testing"

	"dueline"
	pb "dueline/gen/dueline/v1"
)

func TestSyncJobsSavesASetAndLogsItsWarnings(t *testing.T) {
	var logged strings.Builder
	logger := slog.New(slog.NewTextHandler(&logged, nil))
	ctx, api := bounded(t), newClient(t, dueline.Config{Address: serve(t), Logger: logger}).API()
	jobs := []*pb.Job{
		{JobName: "paused", ScriptName: "report"},
		{JobName: "plain", ScriptName: "report", CronExpr: "@daily", Alert: &pb.AlertPolicy{}},
	}
	must(api.SyncJobs(ctx, &pb.SyncJobsRequest{Owner: "shop", Jobs: jobs}))(t)
	must(api.PauseJob(ctx, &pb.PauseJobRequest{JobName: "paused"}))(t)
	reply := must(api.SyncJobs(ctx, &pb.SyncJobsRequest{Owner: "shop", Jobs: jobs[1:]}))(t)
	if !slices.Equal(reply.GetRetired(), []string{"paused"}) {
		t.Errorf("got %v", reply)
	}

	must(api.SyncJobs(ctx, &pb.SyncJobsRequest{Owner: "shop", Jobs: jobs}))(t)
	if text := logged.String(); strings.Count(text, "\n") != 1 || !strings.Contains(text, "is paused") {
		t.Errorf("logged %q", text)
	}
	job := must(api.GetJob(ctx, &pb.GetJobRequest{JobName: "plain"}))(t).GetJob()
	if job.GetOwner() != "shop" || job.GetHealth() != pb.JobHealth_JOB_HEALTH_OK || job.GetAlert().GetQueue() != "alerts" {
		t.Errorf("got %v", job)
	}
}
