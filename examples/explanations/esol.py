"""Which atoms make a molecule soluble? Explaining a regression, on ESOL. Needs the `chem` extra."""

from molecules import data_and_models
from torch_geometric.data import Batch
from training import arguments

import lightning_gnnstab as gs

args = arguments(__doc__, items=128).parse_args()
data, models = data_and_models("ESOL", args)
test = Batch.from_data_list(data.test)
errors = [(model(test.x, test.edge_index, test.edge_attr, test.batch).flatten() - test.y).detach() for model in models]
print("RMSE:", [round(float(error.square().mean().sqrt()), 2) for error in errors])

for how in ({"donors": data.train, "ratio": 0.5}, {"donors": data.train, "ratio": 0.1}, {"perturb": "nodes"}):
    print(how.get("perturb", "features"), how.get("ratio", 0.1))
    table = gs.compare_explainers(
        models,
        data.test,
        ["integrated_gradients", "occlusion", "gradcam", "saliency", "gnnexplainer"],
        on="nodes",
        scores=["simoar", "fidelity_plus"],
        max_explanations=args.items,
        **how,
    )
    print(table)  # in log(mol/l): how far the prediction moves when the other atoms are exchanged or deleted
