"""Why is this artist recommended to this user? Explaining links of a heterogeneous graph, on LastFM."""

import torch
import torch.nn.functional as F
from recommender import LISTENS, LastFM, Recommender
from torch_geometric.loader import DataLoader
from torchmetrics.functional import auroc
from training import ROOT, arguments, trained

import lightning_gnnstab as gs

parser = arguments(__doc__, items=32)
parser.add_argument("--artists", type=int, default=1000, help="the catalogue: those with the most listeners")
args = parser.parse_args()

torch.manual_seed(0)
lastfm = LastFM(ROOT, args.artists)
val_loader, data = DataLoader([lastfm.graph(lastfm.train, lastfm.val)]), lastfm.graph(lastfm.train, lastfm.test)
train_loader = torch.utils.data.DataLoader(range(4), batch_size=None, collate_fn=lastfm.training_batch)


def member():
    return gs.SupervisedModule(Recommender(*lastfm.train.shape), F.binary_cross_entropy_with_logits, lr=0.01)


models = trained(f"LastFM{args.artists}", member, 50, args, train_loader, val_loader)
print("AUROC:", [round(float(auroc(model(data), data[LISTENS].edge_label.long(), "binary")), 3) for model in models])

explainers = ["integrated_gradients", "saliency", "gnnexplainer"]
table = gs.compare_explainers(models, data, explainers, scores=["simoar", "fidelity_plus"], max_explanations=args.items)
print(table)

link = int(models[0](data).argmax())
user, artist = data[LISTENS].edge_label_index[:, link].tolist()
importance = gs.explain(models[0], data, "integrated_gradients", index=[link])  # by edge type
for relation in importance:
    ends = data[relation].edge_index[:, importance[relation][0].topk(3).indices].t().tolist()
    print(f"Artist {artist} for user {user} rests most on these {relation} edges: {ends}")
