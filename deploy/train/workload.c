#include "deploy/train/workload.h"

#include "deploy/tabular/row_workload.h"
#include "deploy/train/image_workload.h"
#include "deploy/train/model_folder.h"

void vd_feeds_end(vd_feeds *feeds)
{
    while (feeds->count)
        varden_tensor_free(feeds->values[--feeds->count]);
}

vd_code vd_workload_open(const vd_recipe *recipe, uint64_t seed, vd_workload **out, vd_error *err)
{
    if (recipe->out)
        VD_TRY(vd_model_folder_check(recipe->out, err));
    VD_TRY(vd_model_takes_rows(recipe->model) ? vd_row_workload_open(recipe, out, err)
                                              : vd_image_workload_open(recipe, out, err));
    (*out)->seed = seed;
    return VD_OK;
}

varden_output *vd_workload_build(vd_workload *workload, varden_graph *graph,
                                 varden_trainer **trainer)
{
    const vd_recipe *recipe = &workload->recipe;
    varden_place_variables(graph, "ps", VARDEN_BY_SIZE);
    *trainer = varden_train(graph, (varden_mode)recipe->mode, recipe->replicas, recipe->steps);
    if (recipe->mode == VARDEN_STALE)
        varden_trainer_set_staleness(*trainer, recipe->staleness);
    return workload->kind->build(workload, graph, *trainer);
}

void vd_workload_free(vd_workload *workload)
{
    if (workload)
        workload->kind->end(workload);
}
